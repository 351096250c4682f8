"""Real wheels in a local folder, a user's environment, and a project with a C++ extension."""

import os
import site
import subprocess
import sys
import zipfile

from uv import find_uv_bin

SETUP = """
    from setuptools import Extension, setup

    extension = Extension("fast._kernel", ["csrc/kernel.cpp"], extra_compile_args=["-O0", "-g0"])
    setup(name="fast", packages=["fast"], package_dir={"": "src"}, ext_modules=[extension])
"""
KERNEL = """
    #include <Python.h>
    extern "C" double gain() { return 1.0; }
    static PyObject* get(PyObject*, PyObject*) { return PyFloat_FromDouble(gain()); }
    static PyMethodDef methods[] = {{"gain", get, METH_NOARGS, ""}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_kernel", "", -1, methods};
    PyMODINIT_FUNC PyInit__kernel() { return PyModule_Create(&module); }
"""


def write_wheel(folder, name, version, files=None, requires=()):
    """By default, its one module has the version's number as `GAIN`."""
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = files or {f"{name}/__init__.py": f"GAIN = {version.partition('+')[0]}"}
    files = files | {
        f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {one}" for one in requires]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


def offline(folder):
    """Returns the variables that keep pip, uv and the cache to a folder with `wheels` in it."""
    return {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(folder / "wheels"),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "UV_CACHE_DIR": str(folder / "cache/uv"),
    }


def write_extension(project):
    project.write("setup.py", SETUP)
    project.write("csrc/kernel.cpp", KERNEL)
    project.write("src/fast/__init__.py", "from ._kernel import gain")
    project.write(".gitignore", "build\n*.so\n*.egg-info\n__pycache__\n")


class Venv:
    """A user's environment, which has no pip. With `borrows`, it also sees the tests' packages."""

    def __init__(self, folder, borrows=False):
        self.folder, self.python = folder, str(folder / "bin/python")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        [self.site] = folder.glob("lib/*/site-packages")
        if borrows:
            sites = [entry for entry in sys.path if entry.endswith("site-packages")]
            (self.site / "borrowed.pth").write_text("\n".join(sites or site.getsitepackages()))

    def uv(self, *words, cwd=None):
        variables = os.environ | {"VIRTUAL_ENV": str(self.folder), "UV_PYTHON": self.python}
        variables["UV_PROJECT_ENVIRONMENT"] = str(self.folder)
        wheels = ("--no-index", "--find-links", variables["PIP_FIND_LINKS"])
        subprocess.run(
            [find_uv_bin(), *words, "--quiet", *wheels], cwd=cwd, env=variables, check=True
        )

    def install(self, *words, cwd=None):
        self.uv("pip", "install", "--no-build-isolation", *words, cwd=cwd)

    def contents(self):
        files = (file for file in self.folder.rglob("*") if file.suffix != ".pyc")
        return {file: file.lstat().st_mtime_ns for file in files if not file.is_dir()}
