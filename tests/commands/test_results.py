"""A pull request's results, from the command to the comment."""

import json

import pytest

from support import REPOSITORY

PAIRS = REPOSITORY / "tests/pairs"
CHECKED = ("ok_refactor", "ok_init_order", "causal_leak", "key_renamed")
FIRST_FORM = "results:6af22f:d1f9e8:0:0.634533045/-0.248537591/0.740494411/1.1879619"
COUNTED = ("call_leak", "slow_init", "item_sync")
MORE = """
    import functools, torch

    ROWS = 8

    def bounded():
        remember = functools.lru_cache(300)(lambda number: torch.ones(1000))
        calls = iter(range(10**9))
        return (lambda x: x + remember(next(calls))[0]), torch.ones(2)

    def smaller():
        return torch.nn.Tanh(), torch.ones(ROWS, 4)

    def zeros():
        return (lambda x: x * 0), torch.ones(2)
"""


def write_spec(project, models, backends=("eager",)):
    spec = {"baseline": "baseline.csv", "models": models}
    project.write("torchgate.yaml", json.dumps(spec | {"devices": {"cpu": {"backends": backends}}}))
    project.write("baseline.csv", "id,machine\n")


def put(project, side, names):
    for name in names:
        project.write(f"{name}.py", (PAIRS / name / f"{side}.py").read_text())


def checked(name, **keys):
    return {"factory": f"{name}.py:build", "checks": "correctness"} | keys


def kinds(case):
    return {finding["kind"] for finding in case["findings"] if finding["blocking"]}


@pytest.fixture(scope="module")
def run(shared_project):
    project, brief = shared_project, {"timing_budget": 6}
    models = {name: checked(name) for name in CHECKED}
    models |= {name: {"factory": f"{name}.py:build"} | brief for name in COUNTED}
    models["bounded"] = {"factory": "more.py:bounded", "checks": "performance"} | brief
    models["smaller"] = {"factory": "more.py:smaller"} | brief
    models["zeros"] = {"factory": "more.py:zeros", "checks": "correctness"}
    models["strict"] = checked("ok_sdpa", results="identical")
    models["off"] = checked("causal_leak")
    project.write("more.py", MORE)
    write_spec(project, models)
    put(project, "base", (*CHECKED, *COUNTED, "ok_sdpa"))
    project.commit()
    put(project, "head", (*CHECKED, *COUNTED, "ok_sdpa"))
    project.edit("more.py", "ROWS = 8", "ROWS = 2")
    write_spec(project, models | {"off": checked("causal_leak", results="ignore")})
    return project.torchgate("run", "--base", "HEAD")


@pytest.mark.parametrize(
    ("name", "results", "blocking"),
    [
        ("ok_refactor", "identical", set()),
        ("ok_init_order", "other random weights", set()),
        ("causal_leak", "changed", {"results"}),
        ("key_renamed", "identical", {"contract"}),
        ("strict", "rounding only", {"results"}),
        ("off", None, set()),
    ],
)
def test_each_case_says_what_became_of_its_results(run, name, results, blocking):
    case = run.case(name)
    assert (case["status"], case["results"], kinds(case)) == ("pass", results, blocking)


def test_switching_the_check_off_is_shown_to_the_reviewer(run):
    assert "`off`: `results` went from equivalent to ignore" in run.output


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("call_leak", "memory grows by "),
        ("slow_init", "loading takes"),
        ("item_sync", "3 host reads (> 0; +3 from target)\n    The nearest edit that ran: `Pooler"),
        ("item_sync", "\n    item_sync.py:15: `item` waits for a value"),
        ("smaller", "inputs differ in shape: `args[0]` is (8, 4) on the base, and (2, 4) now"),
        ("zeros", "nothing but zeros was compared"),
    ],
)
def test_creeping_costs_and_blind_spots_do_not_pass(run, name, text):
    assert run.case(name)["verdict"] in ("fail", "error") and text in run.output


def test_a_leak_is_sized_by_what_it_keeps(run):
    assert 1000 < run.case("call_leak")["metrics"]["memory_growth"] < 4000


def test_a_bounded_cache_is_no_leak(run):
    assert run.case("bounded")["metrics"]["memory_growth"] is None


def test_accepting_covers_that_change_on_any_machine_and_ends_with_the_merge(project):
    write_spec(project, {"m": checked("skip_dropped")}, backends=["eager", "dynamo"])
    put(project, "base", ["skip_dropped"])
    base, original = project.commit(), project.read("skip_dropped.py")
    put(project, "head", ["skip_dropped"])
    run = project.torchgate("run", "--base", base)
    assert run.exit_code == 1 and run.output.count("torchgate accept --cause") == 1
    assert project.torchgate("accept").exit_code == 0
    [file] = project.folder.glob("torchgate-accepted/*")
    project.edit(file, run.results["cases"][0]["measurement"]["environment"]["machine"], "Other")
    run = project.torchgate("run", "--base", base)
    comment = project.torchgate("report", "--format", "comment").output
    assert run.exit_code == 0 and "accepted: results changed by " in comment
    assert "1 model: results changed as accepted" in comment.splitlines()[0]

    merged, only = project.commit(), ("--only", "*eager*")
    project.edit("skip_dropped.py", "return self.leave(", "return 1.001 * self.leave(")
    run = project.torchgate("run", "--base", base, *only)
    assert run.exit_code == 1 and "not the change that was accepted" in run.output
    project.write("skip_dropped.py", original)
    assert project.torchgate("run", "--base", merged, *only).exit_code == 1


def test_version_1_blocks_too(project):
    write_spec(project, {"m": checked("causal_leak")})
    project.edit("torchgate.yaml", '{"baseline', '{"version": 1, "baseline')
    put(project, "base", ["causal_leak"])
    project.commit()
    put(project, "head", ["causal_leak"])
    run = project.torchgate("run", "--base", "HEAD")
    assert run.exit_code == 1 and run.message("m").startswith("results changed")


CRASHING = """
    import os, torch

    SCALE = 1

    class Crash(torch.autograd.Function):
        forward = staticmethod(lambda context, y: y.clone())
        backward = staticmethod(lambda context, gradient: os.abort())

    def in_backward():
        layer = torch.nn.Linear(4, 4)
        return (lambda x: Crash.apply(layer(x)) * SCALE / SCALE), torch.randn(8, 4)

    def in_float64():
        def model(x):
            if x.dtype is torch.float64 and SCALE > 1:
                os.abort()
            return x * SCALE / SCALE

        return model, torch.randn(8, 4)

    def loaded():
        layer = torch.nn.Linear(4, 4)
        checkpoint = {"weight" + "s" * (SCALE > 1): torch.eye(4)}
        layer.load_state_dict(checkpoint, strict=False)
        return layer, torch.randn(8, 4)
"""


def test_a_crash_in_a_run_of_our_own_making_is_not_blamed_on_the_change(project):
    names = ("in_backward", "in_float64", "loaded")
    project.write("m.py", CRASHING)
    write_spec(project, {n: {"factory": f"m.py:{n}", "checks": "correctness"} for n in names})
    project.commit()
    project.edit("m.py", "SCALE = 1", "SCALE = 3")
    run = project.torchgate("run", "--base", "HEAD")
    assert [run.case(name)["verdict"] for name in names] == ["pass", "error", "fail"]
    assert "its gradients were not compared, as no backward pass ran" in run.output
    assert ", as a checkpoint is no longer applied: `weight` has mean" in run.message("loaded")


def test_an_acceptance_in_the_first_form_still_holds(project):
    write_spec(project, {"m": checked("skip_dropped")})
    put(project, "base", ["skip_dropped"])
    project.commit()
    put(project, "head", ["skip_dropped"])
    row = f"m/cpu/eager/inference/default,Another CPU,m1234abcd {FIRST_FORM}"
    project.write("baseline.csv", f"id,machine,accepted_change\n{row}\n")
    assert project.torchgate("run", "--base", "HEAD").exit_code == 0
    project.edit("skip_dropped.py", "return self.leave(", "return 1.001 * self.leave(")
    assert project.torchgate("run", "--base", "HEAD").exit_code == 1
