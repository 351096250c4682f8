"""A project's own tests, against the base's. One change holds many edits, as starting is slow."""

import pytest

pytestmark = pytest.mark.cold

LIBRARY = """
    import os
    import torch
    from torch import nn


    def activate(x):
        return nn.functional.gelu(x)


    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.Linear(8, 16)
            self.down = nn.Linear(16, 8)

        def forward(self, x):
            return x + self.down(activate(self.up(x)))


    class Reordered(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(8, 8)
            self.second = nn.Linear(8, 8)

        def forward(self, x):
            return self.second(self.first(x).relu())


    def variance(x):
        return ((x - x.mean(-1, keepdim=True)) ** 2).mean(-1)


    def scale_(x):
        x.mul_(2)


    def weigh(x, weight):
        return (x * weight).sum() + weight.sum()


    def jitter(x):
        return x + int.from_bytes(os.urandom(4), "big")


    def old_name(x):
        return x.cumsum(-1)


    def checked(x):
        return x[:4]


    def forgets(x):
        return x.cos()


    class Pool(nn.Module):
        def __init__(self):
            super().__init__()
            self.dim = checked_axis(0)

        def forward(self, x):
            return x.amax(self.dim)


    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(8, 8), nn.ReLU())

        def forward(self, x):
            return variance(self.layers(x))


    def checked_axis(axis):
        assert axis < 2
        return axis


    def build_frozen():
        layer = nn.Linear(4, 4)
        layer.bias.requires_grad_(True)
        return layer


    class Gate(nn.Module):
        def __init__(self):
            super().__init__()
            self.value = nn.Parameter(torch.randn(8, 8).mul_(0.1))
            self.gate = nn.Parameter(torch.randn(8, 8).mul_(0.1))

        def forward(self, x):
            return nn.functional.dropout(x @ self.value * (x @ self.gate).sigmoid())


    def build():
        return nn.Linear(4, 4)


    def restore(weights):
        layer = nn.Linear(4, 4)
        layer.load_state_dict(weights)
        return layer


    def untouched(x):
        return x.sin()


    def untested(x):
        return x + 1
"""
TESTS = """
    import pytest
    import torch
    from shop import layers


    @pytest.mark.parametrize("rows", range(1, 6))
    def test_block(rows):
        assert layers.Block()(torch.randn(rows, 8)).dtype is torch.float32

    def test_reordered():
        assert layers.Reordered()(torch.randn(3, 8)).shape == (3, 8)

    def test_variance():
        assert layers.variance(torch.randn(64, 100)).shape == (64,)

    def test_in_place():
        layers.scale_(torch.ones(3))

    def test_gradient():
        weight = torch.randn(4, requires_grad=True)
        layers.weigh(torch.randn(4), weight).backward()

    def test_jitter():
        assert layers.jitter(torch.zeros(2)).shape == (2,)

    def test_renamed():
        assert layers.old_name(torch.randn(5)).shape == (5,)

    def test_checked():
        assert len(layers.checked(torch.randn(9))) == 4

    def test_forgets():
        layers.forgets(torch.randn(3))

    def test_frozen():
        layer = layers.build_frozen()
        layer(torch.randn(3, 4)).sum().backward()

    def test_swapped():
        layers.Gate()(torch.randn(3, 8))

    def test_reordered_and_copied():
        first, second, x = layers.Reordered(), layers.Reordered(), torch.randn(3, 8)
        expected = first(x)
        second.load_state_dict(first.state_dict())
        assert torch.equal(second(x), expected)
        second(x)

    def test_pool():
        layers.Pool()(torch.randn(3, 3))

    def test_head():
        layers.Head()(torch.randn(3, 8))

    def test_restore():
        layers.restore(layers.build().state_dict())

    def test_reordered_and_changed():
        layers.activate(layers.Reordered()(torch.randn(3, 8)))

    def test_edited():
        assert layers.untouched(torch.ones(2)).shape == (2,)

    def test_to_skip():
        layers.untouched(torch.ones(2))

    def test_to_drop():
        layers.untouched(torch.ones(2))

    def test_writes_a_file():
        with open("left.txt", "x"):
            layers.activate(torch.zeros(2))
"""
EDITS = {
    "gelu(x)": "gelu(x, approximate='tanh')",
    "first = nn.Linear(8, 8)\n        self.second": "second = nn.Linear(8, 8)\n        self.first",
    "((x - x.mean(-1, keepdim=True)) ** 2).mean(-1)": "x.var(-1, correction=0)",
    "x.mul_(2)": "x.mul_(3)",
    "+ weight.sum()": "+ weight.detach().sum()",
    "x + int.from": "x - int.from",
    "def old_name(x):\n    return x.cumsum(-1)": "def new_name(x):\n    return x.cumprod(-1)",
    "x[:4]": "x[:5]",
    "return x.cos()": "x.cos()",
    "requires_grad_(True)": "requires_grad_(False)",
    "self.value * (x @ self.gate)": "self.gate * (x @ self.value)",
    "checked_axis(0)": "checked_axis(1)",
    "nn.ReLU())": "nn.SiLU())",
    "axis < 2": "axis <= 1",
    "x.amax(self.dim)": "x.max(self.dim).values",
    "layer.load_state_dict(weights)": "layer.eval()",
    "return x + 1": "return x + 2",
}
COMMAND = ["compare", "--base", "main", "--", "pytest", "-q", "tests"]


def write_project(project):
    project.write("src/shop/__init__.py", "")
    project.write("src/shop/layers.py", LIBRARY)
    project.write("tests/test_layers.py", TESTS)
    project.commit()


@pytest.fixture(scope="module")
def run(shared_project):
    project = shared_project
    write_project(project)
    for old, new in EDITS.items():
        project.edit("src/shop/layers.py", old, new)
    project.edit("tests/test_layers.py", "old_name", "new_name")
    project.edit(
        "tests/test_layers.py", "torch.ones(2)).shape == (2,)", "torch.ones(3)).shape == (3,)"
    )
    project.edit("tests/test_layers.py", "def test_to_skip", "@pytest.mark.skip\ndef test_to_skip")
    project.edit("tests/test_layers.py", "def test_to_drop", "def test_new")
    return project.torchgate(*COMMAND)


def results(run):
    return run.case("tests")["measurement"]["script"]


def names(ids):
    return sorted(test.partition("::")[2] for test in ids)


def test_each_cause_is_one_finding_with_its_function_line_and_tests(run):
    assert run.exit_code == 1, run.output
    found = {cause["function"]: names(cause["tests"]) for cause in results(run)["divergences"]}
    assert found == {
        "activate": [*(f"test_block[{n}]" for n in range(1, 6)), "test_reordered_and_changed"],
        "scale_": ["test_in_place"],
        "weigh": ["test_gradient"],
        "new_name": ["test_renamed"],
        "forgets": ["test_forgets"],
        "Pool.__init__": ["test_pool"],
        "Head.__init__": ["test_head"],
        "build_frozen": ["test_frozen"],
        "Gate.forward": ["test_swapped"],
        "restore": ["test_restore"],
        "checked": ["test_checked"],
    }
    assert "first in `activate` (src/shop/layers.py:7), in 6 tests" in run.output.replace("\n", " ")


def test_tests_that_cannot_be_compared_are_counted_and_never_blamed(run):
    tests = results(run)["tests"]
    assert names(tests["unstable"]) == ["test_jitter"]
    assert names(tests["edited"]) == ["test_edited", "test_new"]


def test_a_test_that_now_fails_blocks_and_lost_ones_weaken_the_gate(run):
    [failed] = results(run)["tests"]["failed"]
    assert failed["id"].endswith("test_checked") and failed["is_compared"]
    skipped, gone = (item["message"] for item in run.results["loosened"])
    assert "now skipped: `tests/test_layers.py::test_to_skip`" in skipped
    assert "now gone: `tests/test_layers.py::test_to_drop`" in gone


def test_nothing_is_left_in_the_users_tree(run, shared_project):
    status = shared_project.git("status", "--short", "--ignored").split()
    assert sorted(status[1::2]) == ["src/shop/layers.py", "tests/test_layers.py", "torchgate-out/"]
