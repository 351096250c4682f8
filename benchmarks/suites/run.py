"""How well `torchgate compare -- pytest` does on three libraries' own tests, and what it costs.

`SEED` draws other edits, and `LIBRARIES=timm,peft` leaves out the rest.
"""

import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from edits import RENAME, Edit, Source, apply
from harness import TORCHGATE, cost_of, heading, judged, row, run_parts, scratch_project
from libraries import LIBRARIES, RELEASES, TIMED
from witness import tests_that_differ

SEED = int(os.environ.get("SEED", "1"))
CHOSEN = [one for one in LIBRARIES if one.name in os.environ.get("LIBRARIES", one.name)]
REPEATS = int(os.environ.get("REPEATS", "10"))
COLUMNS = ("Figure", "Measured", "Target", "", "From")

SYNTHETIC_TESTS = """
import pytest, torch, layers

@pytest.mark.parametrize("number", range({tests}))
def test_double(number):
    assert len(layers.double(torch.ones({elements}))) == {elements}
"""
# Notes the peak memory of each pytest process.
SYNTHETIC_CONFTEST = """
import resource

def pytest_sessionfinish():
    with open({file!r}, "a") as file:
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, file=file)
"""


@contextmanager
def checked_out(library):
    with scratch_project() as project:
        yield library.checkout(project.folder)


def git(project, *words):
    subprocess.run(["git", *words], cwd=project.folder, check=True)


def blocked_tests(results):
    moved = {test for found in results["divergences"] for test in found["tests"]}
    return moved | {test["id"] for test in results["tests"]["failed"]}


def show_blocks(results):
    for found in results["divergences"]:
        print(f"  {found['function']}, in {found['tests'][:1]}: {found['detail']}", flush=True)
    for test in results["tests"]["failed"]:
        print(f"  {test['id']}: {test['message']}", flush=True)


def faults():
    totals = Counter()
    heading("Library", "Faults", "Blocked", "Named", "The tests alone", "Seconds")
    for library in CHOSEN:
        with checked_out(library) as project:
            for commit in library.plan(project, SEED)["faults"]:
                edits = [fault["edit"] for fault in commit["faults"]] + commit["decoys"]
                apply(project.folder, [Edit(*edit) for edit in edits])
                cost, results = library.compare(project)
                git(project, "checkout", "-q", ".")
                scores = Counter()
                for fault in commit["faults"]:
                    scores.update(score(fault, results, cost.exit_code))
                row(library.name, *scores.values(), round(cost.seconds))
                totals.update(scores)
    heading(*COLUMNS)
    blocked, named = (totals[what] / totals["faults"] for what in ("blocked", "named"))
    alone = f"{totals['blocked']} of {totals['faults']}; the tests alone {totals['alone']}"
    return judged("Blocked", blocked, alone, at_least=0.95) & judged(
        "The right function", named, f"{totals['named']} of {totals['faults']}", at_least=0.9
    )


def score(fault, results, exit_code):
    """Scores a fault by its own tests. The function that most of them blame counts as named."""
    edit, tests = Edit(*fault["edit"]), set(fault["tests"])
    blamed = Counter()
    for found in results["divergences"]:
        blamed[found["file"], found["function"]] += len(tests.intersection(found["tests"]))
    is_blocked = exit_code == 1 and bool(tests & blocked_tests(results))
    is_named = [place for place, _ in (+blamed).most_common(1)] == [(edit.file, edit.function)]
    if not is_blocked or not is_named:
        what = f"blamed on {dict(+blamed)}" if is_blocked else "missed"
        print(f"  {edit.file}:{edit.line} {edit.function} {edit.text}: {what}", flush=True)
    return {
        "faults": 1,
        "blocked": int(is_blocked),
        "named": int(is_named),
        "alone": int(fault["fails"]),
    }


def rewrites():
    blocks, kinds = 0, Counter()
    heading("Library", "Rewrites", "Exit code", "Answer", "Tests compared", "Seconds")
    for library in CHOSEN:
        with checked_out(library) as project:
            plan = library.plan(project, SEED)
            edits = [Edit(*edit) for edit in plan["rewrites"]]
            apply(project.folder, edits)
            rename(project, plan["renamed"])
            cost, results = library.compare(project)
        kinds.update([RENAME, *(edit.kind for edit in edits)])
        compared = results["tests"]["compared"]
        row(
            library.name,
            len(edits) + 1,
            cost.exit_code,
            results["answer"],
            compared,
            round(cost.seconds),
        )
        show_blocks(results)
        blocks += cost.exit_code != 0
    heading(*COLUMNS)
    return judged("Commits blocked", blocks, dict(kinds), at_most=0)


def rename(project, name):
    for file in project.folder.rglob("*.py"):
        file.write_bytes(re.sub(rf"\b{name}\b".encode(), rb"\g<0>_renamed", file.read_bytes()))


def unchanged():
    """With no difference at all the base wouldn't run, so a data file is added."""
    heading(*COLUMNS)
    outcomes = []
    for library in CHOSEN:
        blocks, set_aside = 0, set()
        with checked_out(library) as project:
            project.write("settings.json", {})
            for _ in range(REPEATS):
                cost, results = library.compare(project)
                tests = results["tests"]
                assert tests["compared"] and not tests["unreached"]
                show_blocks(results)
                blocks += cost.exit_code != 0
                set_aside.update(tests["unstable"], tests["unwatched"])
        detail = f"of {REPEATS}; {tests['compared']} tests compared, {len(set_aside)} set aside"
        outcomes.append(judged(f"{library.name} blocked", blocks, detail, at_most=0))
    return all(outcomes)


def releases():
    names = [library.name for library in CHOSEN]
    outcomes = [one_release(later, earlier) for later, earlier in RELEASES if later.name in names]
    return all(outcomes)


def one_release(later, version_before):
    """Each block is checked by `witness.py`, which runs each release's own tests."""
    earlier = later._replace(version=version_before)
    with checked_out(earlier) as project, scratch_project() as scratch:
        git(project, "rm", "-rq", ".", ":!.gitignore")
        later.copy_to(project.folder)
        # gpytorch's `setup.py` computes its requirements, so they can't be installed from it.
        cost, results = later.compare(project, "--base-python", later.python)
        assert results["tests"]["compared"]
        records = scratch.folder / "base", scratch.folder / "head"
        later.witness(project, "record", records[1])
        git(project, "add", ".")
        git(project, "reset", "-q", "--hard")
        earlier.witness(project, "record", records[0])
        differing = tests_that_differ(*records)
    show_blocks(results)
    blocked, tests = blocked_tests(results), results["tests"]
    print("Not confirmed:", sorted(blocked - differing))
    print("Not blocked:", sorted(differing - blocked - set(tests["edited"])))
    heading(*COLUMNS)
    detail = f"of {len(blocked)}; {tests['compared']} compared, {results['answer']}"
    detail += f", exit code {cost.exit_code}"
    return judged(
        f"{later.name}: tests blocked falsely", len(blocked - differing), detail, at_most=0
    )


def time():
    heading(*COLUMNS)
    names = [library.name for library in CHOSEN]
    outcomes = [time_one(*timed) for timed in TIMED if timed.library.name in names]
    return all(outcomes)


def time_one(library, tenth, every):
    outcomes = []
    with checked_out(library) as project:
        library._replace(tests=[*library.tests, "--collect-only"]).alone(project)  # for bytecode
        alone = library.alone(project)
        assert not alone.exit_code
        for label, (file, function), limit in (("a tenth", tenth, 1.5), ("all", every, 2.5)):
            apply(project.folder, [Source(project.folder / file).decoy(function)])
            cost, results = library.compare(project)
            git(project, "checkout", "-q", ".")
            assert results["answer"] == "identical"
            tests = results["tests"]
            reached = tests["compared"] + tests["without_results"] + len(tests["unstable"])
            detail = (
                f"{cost.seconds:.0f} s and {alone.seconds:.0f} s; {reached} of "
                f"{reached + tests['unreached']} tests, {len(tests['unstable'])} set aside"
            )
            ratio = cost.seconds / alone.seconds
            outcomes.append(judged(f"{library.name}, {label}", ratio, detail, at_most=limit))
    return all(outcomes)


def memory():
    """The large tensors are past glibc's 32 MiB. Smaller ones leave holes that hide all else."""
    heading("Tests", "Each tensor", "Controller", "pytest alone", "What watching adds to it")
    few, many, large = (memory_for(*size) for size in ((300, 10), (3000, 10), (300, 10**7)))
    heading(*COLUMNS)
    return judged("Ten times the tests", many / few, "our own memory", at_most=10) & judged(
        "Tensors of 12 GB in all", large / few, "our own memory", at_most=1.1
    )


def memory_for(tests, elements):
    with scratch_project() as project, scratch_project() as scratch:
        peaks = scratch.folder / "peaks"
        project.write("layers.py", "def double(x):\n    return x * 2\n")
        project.write("test_layers.py", SYNTHETIC_TESTS.format(tests=tests, elements=elements))
        project.write("conftest.py", SYNTHETIC_CONFTEST.format(file=str(peaks)))
        project.commit()
        project.write("layers.py", "def double(x):\n    return x + x\n")
        cost_of([sys.executable, "-m", "pytest", "-q"], project.folder)
        cost = cost_of([TORCHGATE, "compare", "--base", "HEAD", "--", "pytest"], project.folder)
        assert not cost.exit_code
        alone, *watched = map(float, Path(peaks).read_text().split())
    added = max(0, max(watched) - alone)
    row(tests, f"{4 * elements} B", *(f"{mb:.0f} MB" for mb in (cost.own_megabytes, alone, added)))
    return cost.own_megabytes + added


if __name__ == "__main__":
    run_parts(faults, rewrites, unchanged, releases, time, memory)
