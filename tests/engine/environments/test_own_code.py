"""The base's compiled extensions and renamed modules, however the project is installed."""

import os
import subprocess
import time
from importlib.metadata import distribution

import pytest

from wheels import Venv, write_extension

GAIN = "import fast; print(fast.gain())"
BY_PATH = """
    import ctypes, pathlib
    gain = ctypes.CDLL(str(next(pathlib.Path(__file__).parent.glob("*.so")))).gain
    gain.restype = ctypes.c_double
"""


@pytest.fixture
def venv(tmp_path, wheels):
    venv = Venv(tmp_path / "venv")
    setuptools = distribution("setuptools")
    for name in {file.parts[0] for file in setuptools.files} - {"..", "__pycache__"}:
        (venv.site / name).symlink_to(setuptools.locate_file(name))
    return venv


def test_an_extension_in_place_is_shared_until_its_source_changes(project, venv, provide):
    write_extension(project)
    project.commit()
    project.edit("csrc/kernel.cpp", "1.0", "2.0")
    venv.install("--editable", project.folder)
    [library] = project.folder.glob("src/fast/*.so")
    spec = project.read("torchgate.yaml")
    project.write("torchgate.yaml", f"{spec}untracked: src/fast/{library.name}")
    base = provide(venv)
    assert base.says(GAIN) == "1.0" and base.duel.rebuilt == ("csrc/kernel.cpp",)

    os.utime(project.folder / "csrc/kernel.cpp", (time.time() + 9,) * 2)
    assert "`csrc/kernel.cpp` is newer than" in provide(venv).duel.no_base.cause

    project.write("torchgate.yaml", spec)
    project.commit()
    project.write("src/fast/more.py", "")
    base = provide(venv)
    assert base.says(GAIN) == "2.0" and not base.duel.rebuilt


def test_an_installed_copy_lends_its_extension_to_a_src_layout(project, venv, provide):
    write_extension(project)
    project.commit()
    project.write("src/fast/__init__.py", BY_PATH)
    venv.install(project.folder)
    base = provide(venv)
    assert base.says(GAIN) == "1.0" and base.in_working_tree().says(GAIN) == "1.0"

    project.commit()
    project.write("src/fast/__init__.py", "from ._kernel import gain")
    (venv.site / "fast/__init__.py").unlink()  # a link into uv's cache
    (venv.site / "fast/__init__.py").write_text("from ._kernel import gain")
    assert provide(venv).in_working_tree().says(GAIN) == "1.0"


def test_a_library_that_is_built_by_hand_takes_the_specs_command(project, venv, provide):
    build = "g++ -shared -fPIC kernel.cpp -o kernel.so"
    project.write("kernel.cpp", 'extern "C" int gain() { return 1; }')
    project.write(".gitignore", "*.so")
    project.commit()
    project.edit("kernel.cpp", "1", "2")
    subprocess.run(build.split(), cwd=project.folder, check=True)
    gap = provide(venv).duel.no_base
    assert "`kernel.cpp`" in gap.cause and "`base_install`" in gap.remedy

    project.write("torchgate.yaml", f"{project.read('torchgate.yaml')}base_install: {build}")
    base = provide(venv)
    assert base.says("import ctypes; print(ctypes.CDLL('./kernel.so').gain())") == "1"
    assert base.says("import os; print(os.environ['TORCH_EXTENSIONS_DIR'])").startswith(
        str(base.side.folder.parent)
    )
    loads_the_heads = f"import ctypes; ctypes.CDLL('{project.folder}/kernel.so')"
    assert (
        base.says(f"{loads_the_heads}; print(guard.checked(Usage((), False)).foreign)")
        == "kernel.so"
    )


@pytest.mark.parametrize("flags", [["--editable"], []])
def test_the_base_finds_the_modules_that_the_change_renames(project, venv, provide, flags):
    setup = "import setuptools; setuptools.setup(name='n', packages={}, package_dir={})"
    project.write("setup.py", setup.format(["ns", "ns.a", "one"], {"ns": "l/ns", "one": "l/one"}))
    project.write(".gitignore", "build\n*.egg-info")
    for name in ("ns/old", "ns/a/deep", "ns/edited", "one/__init__"):
        project.write(f"l/{name}.py", "X = 1")
    project.commit()
    for old, new in (("ns/old.py", "ns/new.py"), ("ns/a", "ns/b"), ("one", "two")):
        project.git("mv", f"l/{old}", f"l/{new}")
    project.write("l/ns/edited.py", "X = 2")
    project.write("setup.py", setup.format(["ns", "ns.b", "two"], {"ns": "l/ns", "two": "l/two"}))
    venv.install(*flags, project.folder)
    code = (
        "import ns.old, ns.a.deep, ns.edited, one; print(ns.old.X, ns.a.deep.X, ns.edited.X, one.X)"
    )
    assert provide(venv).says(code) == "1 1 1 1"
