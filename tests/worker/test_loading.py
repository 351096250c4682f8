import pytest

FACTORY = "import torch\n{imports}\ndef make():\n    return (lambda x: x * SCALE), torch.ones(2)\n"

LAYOUTS = {
    "sibling": ("models/text.py:make", "models/text.py", "from layers import SCALE"),
    "relative": ("models/near.py:make", "models/near.py", "from .layers import SCALE"),
    "from_root": ("models/far.py:make", "models/far.py", "from models.layers import SCALE"),
    "src_module": ("shop.nets:make", "src/shop/nets.py", "from . import SCALE"),
    "src_file": ("src/shop/more.py:make", "src/shop/more.py", "from shop import SCALE"),
    "stdlib_name": ("tools/random.py:make", "tools/random.py", "SCALE = 2"),
    "odd_name": ("my models/v1.2.py:make", "my models/v1.2.py", "SCALE = 2"),
    "gate_file": ("a/gate.py:make", "a/gate.py", "SCALE = 2"),
    "imports_gate": ("a/moe.py:make", "a/moe.py", "import gate; SCALE = gate.SCALE"),
    "gate_folder": ("gate.router:make", "gate/router.py", "SCALE = 2"),
}


def spec_for(factories):
    models = "".join(
        f"  {name}: {{factory: '{f}', checks: correctness}}\n" for name, f in factories
    )
    return f"devices: {{cpu: {{backends: eager}}}}\nmodels:\n{models}"


@pytest.fixture(scope="module")
def run(shared_project):
    for name in ("models/layers.py", "src/shop/__init__.py"):
        shared_project.write(name, "SCALE = 2")
    for _, file, imports in LAYOUTS.values():
        shared_project.write(file, FACTORY.format(imports=imports))
    factories = [(name, layout[0]) for name, layout in LAYOUTS.items()]
    factories += [("no_function", "shop.nets:maek"), ("no_module", "shpo:make")]
    shared_project.write("torchgate.yaml", spec_for(factories))
    return shared_project.torchgate("run")


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_factory_loads(run, name):
    assert run.case(name)["status"] == "pass", run.message(name)


@pytest.mark.parametrize(("name", "cause"), [("no_function", "maek"), ("no_module", "shpo")])
def test_a_missing_factory_fails_to_load(run, name, cause):
    assert run.case(name)["status"] == "model_fail_to_load"
    assert cause in run.message(name)


def test_the_users_tree_gets_no_bytecode(run, shared_project):
    assert not list(shared_project.folder.rglob("*.pyc"))


def test_a_model_behind_an_imported_function_is_cast(project):
    project.write("serving.py", "import torch\nNET = torch.nn.Linear(2, 2)\nrun = lambda x: NET(x)")
    factory = "import serving, torch\nmake = lambda: (lambda x: serving.run(x), torch.ones(2))"
    project.write("models.py", factory)
    spec = spec_for([("m", "models.py:make")]).replace("checks:", "dtype: bfloat16, checks:")
    project.write("torchgate.yaml", spec)
    assert project.torchgate("run").exit_code == 0


def test_a_users_gate_on_pythonpath_and_a_spec_in_a_subfolder(project):
    project.write("pyproject.toml", "")
    project.write("gate.py", "SCALE = 2")
    project.write("src/nets.py", FACTORY.format(imports="from gate import SCALE"))
    project.write("ci/spec.yaml", spec_for([("m", "nets:make")]))
    run = project.torchgate("run", "ci/spec.yaml", PYTHONPATH=".")
    assert run.exit_code == 0, run.output
