"""The base's packages, from real wheels and with the real uv. Nothing here needs torch."""

import base64
import http.server
import shutil
import threading

import pytest

from torchgate.engine.environments import Inventory
from torchgate.engine.environments.indexes import indexes_for
from wheels import write_wheel

pytestmark = pytest.mark.cold

GAIN = "import lib; print(lib.GAIN)"
PYPROJECT = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.10"\n'


def change(project, name, before, now):
    project.write(name, before)
    project.commit()
    project.write(name, now)


def test_only_what_differs_is_installed_apart_from_the_users_and_only_once(
    project, venv, wheels, provide
):
    for version in ("1.0", "2.0"):  # two packages that share a namespace
        write_wheel(wheels, "torch", version, {"torch.py": "", "nv/a.py": f"A = {version}"})
        write_wheel(wheels, "vision", version, requires=[f"torch=={version}", f"lib=={version}"])
    write_wheel(wheels, "kept", "1.0", {"nv/b.py": "B = 3"})
    venv.install("vision", "kept", "other")
    for wheel in (*wheels.glob("kept*"), *wheels.glob("other*")):
        wheel.unlink()
    change(project, "requirements.txt", "torch==1.0\nvision\nkept\n", "torch==2.0\nvision\nkept\n")
    before = venv.contents()

    base = provide(venv)
    assert base.upgrades == ["torch 1.0 → 2.0", "vision 1.0 → 2.0", "lib 1.0 → 2.0"]
    code = "import nv.a, nv.b, lib, other, importlib.metadata as m\n"
    code += (
        "print(nv.a.A, nv.b.B, lib.GAIN, other.GAIN, m.version('lib'), len([*m.distributions()]))"
    )
    assert base.says(code) == "1.0 3 1.0 2.0 1.0 5"
    assert venv.contents() == before and not base.duel.has_other_edits

    shutil.rmtree(wheels)
    wheels.mkdir()
    assert provide(venv).side.python == base.side.python


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_a_lock_that_uv_wrote_is_followed_with_no_settings(
    project, venv, provide, monkeypatch, name
):
    def lock(version):
        venv.uv("lock", "--upgrade-package", f"lib=={version}", cwd=project.folder)
        venv.uv("sync", "--frozen", cwd=project.folder)
        if name == "pylock.toml":
            venv.uv("export", "--frozen", "--output-file", name, cwd=project.folder)
            (project.folder / "uv.lock").unlink()

    project.write("pyproject.toml", f'{PYPROJECT}dependencies = ["lib"]')
    lock("1.0")
    project.commit()
    lock("2.0")
    monkeypatch.delenv("PIP_FIND_LINKS")
    base = provide(venv)
    assert base.upgrades == ["lib 1.0 → 2.0"] and base.says(GAIN) == "1.0"


def poetry_lock(version):
    return f'[[package]]\nname = "Lib"\nversion = "{version}"\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements/base.txt", "Lib==VERSION \\\n  --hash=sha256:0  # via mine"),
        ("ci/requirements.txt", "lib==VERSION ; python_version >= '3'\nlib==0 ; os_name == 'nt'"),
        ("requirements.txt", "../wheels/lib-VERSION-py3-none-any.whl"),
        ("pyproject.toml", f'{PYPROJECT}[project.optional-dependencies]\na = ["lib~=VERSION"]'),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.10"\nlib = "^VERSION"'),
        ("poetry.lock", poetry_lock("VERSION")),
        ("setup.py", "NEEDS = ['lib==VERSION']\nsetup(install_requires=NEEDS)"),
        ("setup.py", "a = ['lib==VERSION', 'x']\nsetup(install_requires=[b for b in a if b])"),
        (".github/workflows/ci.yml", "steps: [{run: pip install lib==VERSION ruff==VERSION}]"),
        ("setup.cfg", "[options]\ninstall_requires =\n  lib==VERSION\n"),
    ],
)
def test_each_kind_of_file_gives_the_base_its_version(project, venv, provide, name, text):
    venv.install("lib")
    change(project, name, text.replace("VERSION", "1.0"), text.replace("VERSION", "2.0"))
    assert provide(venv).upgrades == ["lib 1.0 → 2.0"]


def test_the_base_has_what_the_change_drops_or_caps_and_lacks_what_it_adds(
    project, venv, wheels, provide
):
    write_wheel(wheels, "forgotten", "1.0")
    venv.install("lib==1.0", "third", "forgotten")
    project.write("code.py", "import forgotten\ntry:\n    import third\nexcept ImportError: pass")
    change(project, "requirements.txt", "lib\nother", "lib<2\nthird\nforgotten")
    base = provide(venv)
    assert base.upgrades == ["lib 2.0 → 1.0", "removing other 2.0", "adding third 2.0"]
    assert base.says("import other, forgotten, third").endswith("No module named 'third'")


def test_a_new_pin_is_no_cap_on_torch_or_on_what_an_upgrade_brings(project, venv, wheels, provide):
    for version in ("1.0", "2.0"):
        write_wheel(wheels, "torch", version)
    write_wheel(wheels, "lib", "3.0", requires=["other"])
    venv.install("torch==1.0", "lib==3.0", "other==1.0")
    change(project, "requirements.txt", "torch\nlib==1.0", "torch==1.0\nlib==3.0\nother==1.0")
    assert provide(venv).upgrades == ["lib 1.0 → 3.0", "adding other 1.0"]


def test_packages_on_pythonpath_give_way_too(project, venv, provide, monkeypatch, tmp_path):
    venv.install("lib", "other", "--target", tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    change(project, "requirements.txt", "lib==1.0", "lib==2.0")
    assert provide(venv).says("import lib, other; print(lib.GAIN, other.GAIN)") == "1.0 2.0"


def test_a_change_that_moves_no_installed_version_needs_no_index(project, venv, wheels, provide):
    venv.install("lib", "other")
    for wheel in wheels.iterdir():
        wheel.unlink()
    edits = {
        "pyproject.toml": (
            f'{PYPROJECT}dependencies = ["other>=1"]\n[tool.ruff]\nline-length = 80',
            f'{PYPROJECT}dependencies = ["other>=2,<3"]\n[tool.ruff]\nline-length = 99',
        ),
        "requirements.txt": ("lib==2.0", "# pinned\nLIB == 2.0"),
        "requirements-dev.txt": ("ruff==1", "ruff==2"),
        "requirements-oldest.txt": ("lib==0.1", "lib==0.2"),
        "data/constraints.txt": ("a > b, c", "a > c, d"),
        "docs/requirements.txt": ("other==0.1", "other==0.2"),
        "Dockerfile": ("FROM python:3.11\nCMD a", "FROM python:3.11\n# serves\nCMD b"),
        "environment.yml": (
            "name: a\ndependencies:\n- x\n- y",
            "name: b\ndependencies:\n - y\n - x",
        ),
    }
    for name, (before, _) in edits.items():
        project.write(name, before)
    project.commit()
    for name, (_, now) in edits.items():
        project.write(name, now)
    base = provide(venv)
    assert base.upgrades == [] and base.side.python is None


@pytest.mark.parametrize(
    ("name", "before", "now", "cause"),
    [
        ("requirements.txt", "lib==2.0", "lib==3.0", "asks for `lib==3.0`, but 2.0 is installed"),
        ("requirements.txt", "", "other", "asks for `other`, which is not installed"),
        ("poetry.lock", poetry_lock("2.0"), poetry_lock("3.0"), "but 2.0 is installed"),
        ("requirements.txt", "lib==0.5", "lib==2.0", "lib==0.5"),
        ("Dockerfile", "FROM pytorch:2.9", "FROM pytorch:2.13", "can't be made"),
        ("environment.yml", "dependencies: [a=1]", "dependencies: [a=2]", "can't be made"),
        ("setup.py", *(f"V = {v}\nsetup(install_requires=[f'a=={{V}}'])" for v in "12"), "made"),
        ("pyproject.toml", "[project", "[project]", "can't be made"),
    ],
)
def test_what_cannot_be_had_is_a_gap_with_the_file(
    project, venv, provide, name, before, now, cause
):
    venv.install("lib")
    change(project, name, before, now)
    base = provide(venv)
    gap = base.duel.no_base
    assert not base.side and not gap.is_expected and gap.remedy
    assert f"`{name}`" in gap.cause and cause in gap.cause


def test_the_specs_own_command_installs_into_a_layer_or_makes_an_environment(
    project, venv, provide
):
    venv.install("lib", "other")
    before = venv.contents()
    project.write("versions", "lib==1.0")
    change(project, "Dockerfile", "FROM a:1", "FROM a:2")
    project.write("versions", "lib==2.0")
    spec = project.read("torchgate.yaml")

    def with_commands(*commands):
        project.write("torchgate.yaml", f"{spec}base_install: {list(commands)}")
        return provide(venv)

    install = "uv pip install --no-index -r versions"
    assert with_commands(install).says(f"import other; {GAIN}") == "1.0"
    made = with_commands("uv venv --python python3 {prefix}", install)
    assert made.upgrades == ["lib 1.0 → 2.0", "adding other 2.0"]
    assert "`false` failed" in with_commands("false").duel.no_base.cause
    assert venv.contents() == before


def test_pips_private_index_is_used_and_its_password_is_never_shown(
    project, venv, wheels, provide, monkeypatch, tmp_path, capsys
):
    class Index(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if (
                self.headers["Authorization"]
                != f"Basic {base64.b64encode(b'me:s3cr3t99').decode()}"
            ):
                return self.send_error(401)
            return super().do_GET()

        def translate_path(self, path):
            return str(wheels / path.rpartition("/")[2])

        def log_message(self, *_):
            pass

    venv.install("lib")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            url = f"http://me:s3cr3t99@127.0.0.1:{server.server_port}/simple"
            (tmp_path / "pip.conf").write_text(f"[install]\nindex_url = {url}")
            monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
            monkeypatch.delenv("PIP_NO_INDEX")
            monkeypatch.delenv("PIP_FIND_LINKS")
            change(project, "requirements.txt", "lib==1.0", "lib==2.0")
            assert provide(venv).says(GAIN) == "1.0"
            change(project, "requirements.txt", f"lib @ {url}/lib-0.5-py3-none-any.whl", "lib==2.0")
            gap = provide(venv).duel.no_base
        finally:
            server.shutdown()
    assert "404" in gap.cause and "s3cr3t99" not in gap.cause + capsys.readouterr().out
    kept = [file for file in (tmp_path / "cache/torchgate").rglob("*") if file.is_file()]
    assert kept and not [file for file in kept if b"s3cr3t99" in file.read_bytes()]


def test_an_older_torch_is_of_the_installed_build_unless_an_index_is_set(venv, wheels, monkeypatch):
    venv.install(write_wheel(wheels, "torch", "2.0+cu126"))
    inventory = Inventory.of(venv.python)
    assert "UV_TORCH_BACKEND" not in indexes_for(inventory, [], []).variables
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_FIND_LINKS")
    assert indexes_for(inventory, [], []).variables == {"UV_TORCH_BACKEND": "cu126"}


def test_bisect_finds_the_package_among_several(project, venv):
    venv.install("lib", "other", "third")
    project.write("show.py", "import other\nassert other.GAIN == 1\nprint(':gain,1;')")
    pins = "lib==V\nother==V\nthird==V"
    change(project, "requirements.txt", pins.replace("V", "1.0"), pins.replace("V", "2.0"))
    project.commit()
    found = project.torchgate("bisect", "s", "--good=HEAD~1", f"--python={venv.python}")
    assert found.exit_code == 0 and "The cause is other 1.0 → 2.0" in found.output, found.output
