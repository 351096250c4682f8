"""Whether the tests notice small faults in the judge and the comparison: `run.py [SEED]`.

Each fault is one random edit to a copy of the source. Only the tests that run in their own process
count, so a fault that only a test of the whole command would catch counts as missed.
"""

import ast
import copy
import os
import random
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import coverage
import pytest
import torch._dynamo  # noqa: F401  (imported once, for all the forks)

REPOSITORY = Path(__file__).parents[2]
FAULTS_IN_EACH = 20
AREAS = {
    "judge": (["judge", "stats"], ["tests/judge", "tests/stats", "tests/report/test_summary.py"]),
    "comparison": (
        ["worker/correctness", "worker/changes"],
        [
            "tests/worker/changes",
            *(
                f"tests/worker/test_{n}.py"
                for n in ("comparison", "trials", "generation", "scores", "measures")
            ),
        ],
    ),
}
HANG_SECONDS = 900
OPPOSITES = {
    ast.Lt: ast.GtE,
    ast.GtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
}
OPPOSITE_NAMES = {"min": "max", "max": "min", "any": "all", "all": "any"}


class Fault(NamedTuple):
    file: Path
    old: ast.expr
    new: ast.expr

    def applied_to(self, source):
        lines = source.encode().splitlines(keepends=True)
        start = len(b"".join(lines[: self.old.lineno - 1])) + self.old.col_offset
        end = len(b"".join(lines[: self.old.end_lineno - 1])) + self.old.end_col_offset
        data = source.encode()
        return f"{data[:start].decode()}({ast.unparse(self.new)}){data[end:].decode()}"


def spoiled(node):
    """The expression with one operator turned into its opposite, or None."""
    new = copy.deepcopy(node)
    match new:
        case ast.Compare(ops=[first, *_]):
            new.ops[0] = OPPOSITES[type(first)]()
        case ast.BoolOp() | ast.BinOp() if type(new.op) in OPPOSITES:
            new.op = OPPOSITES[type(new.op)]()
        case ast.UnaryOp(op=ast.Not() | ast.USub()):
            return new.operand
        case ast.Call(func=ast.Name(id=name)) if name in OPPOSITE_NAMES:
            new.func.id = OPPOSITE_NAMES[name]
        case _:
            return None
    return new


def faults_in(file):
    def walk(node, is_in_function):
        if isinstance(node, ast.JoinedStr | ast.Assert):  # wording, and hints for mypy
            return
        if is_in_function and isinstance(node, ast.expr) and (new := spoiled(node)):
            yield Fault(file, node, new)
        for child in ast.iter_child_nodes(node):
            yield from walk(child, is_in_function or isinstance(node, ast.FunctionDef))

    return walk(ast.parse(file.read_text()), is_in_function=False)


def passes(*arguments):
    if not (pid := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
        signal.alarm(HANG_SECONDS)
        os._exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", *arguments]))
    return os.waitpid(pid, 0)[1] == 0


def caught_in(area, package, seed, number=FAULTS_IN_EACH):
    folders, tests = AREAS[area]
    os.environ["COVERAGE_FILE"] = str(package.parent / f"{area}.coverage")
    report = package.parent / f"{area}.xml"
    recording = f"--cov={package}", "--cov-context=test", "--cov-report=", f"--junitxml={report}"
    assert passes(*recording, *tests)
    seconds = Counter()
    for test in ElementTree.parse(report).iter("testcase"):
        seconds[test.get("name").partition("[")[0]] += float(test.get("time"))
    (lines_run := coverage.CoverageData(os.environ["COVERAGE_FILE"])).read()

    files = sorted(file for folder in folders for file in (package / folder).rglob("*.py"))
    faults = [fault for file in files for fault in faults_in(file)]
    caught = 0
    for fault in random.Random(seed).sample(faults, number):
        by_line = lines_run.contexts_by_lineno(str(fault.file))
        lines = range(fault.old.lineno, fault.old.end_lineno + 1)
        contexts = {context for line in lines for context in by_line.get(line, ()) if context}
        reaching = sorted({context.rpartition("|")[0].partition("[")[0] for context in contexts})
        reaching.sort(key=lambda test: seconds[test.rpartition("::")[2]])  # to fail soon
        source = fault.file.read_text()
        fault.file.write_text(fault.applied_to(source))
        is_caught = bool(reaching) and not passes(*reaching)
        fault.file.write_text(source)
        caught += is_caught
        place = f"{fault.file.relative_to(package)}:{fault.old.lineno}"
        print(f"{'caught' if is_caught else 'MISSED'} {place}: {ast.unparse(fault.new):.100}")
    print(f"{area}: {caught} of {number}, drawn from {len(faults)} possible faults", flush=True)
    return caught


def main(seed="0", *areas):
    os.chdir(REPOSITORY)
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "torchgate")
        shutil.copytree("gate", package, ignore=shutil.ignore_patterns("__pycache__"))
        sys.path.insert(0, folder)
        caught = sum(caught_in(area, package, int(seed)) for area in areas or AREAS)
    total = FAULTS_IN_EACH * len(areas or AREAS)
    print(f"Caught {caught} of {total}. The target is 90%.")
    sys.exit(caught < 0.9 * total)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    main(*sys.argv[1:])
