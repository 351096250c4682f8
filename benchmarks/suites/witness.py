"""Draws random edits to a library, and confirms what each does without any of torchgate's code.

    python witness.py draw PACKAGE SEED FAULTS COMMITS OUT -- PYTEST_ARGUMENT...
    python witness.py record PACKAGE OUT -- PYTEST_ARGUMENT...

It runs the tests in one warm process, and notes the tensors that the library returns to them. Each
edit is then tried in a fork, on the tests that run its function. The weights that an optimizer's
`step` leaves count as returned.
"""

import contextlib
import gc
import json
import os
import pickle
import random
import signal
import sys
import types
import zlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy
import pytest
import torch
from _pytest.runner import runtestprotocol
from edits import FAULT, HELPER, LAYERS, REWRITES, Source, edited
from torch.utils._pytree import tree_leaves

# Of a tensor's largest value. A fault moves it further, and a rewrite doesn't.
ROUNDING = {torch.float32: 1e-5, torch.float64: 1e-5, torch.float16: 1e-2, torch.bfloat16: 5e-2}
TRIAL_SECONDS = 4
FIRST_TESTS = 6  # an edit that moves none of so many is dropped, to save time
WIDEST = 1 / 6  # the share of the tests that may run an edited function
DECOYS_PER_FAULT = 2
WANTED_REWRITES = dict.fromkeys(REWRITES, 4) | {HELPER: 1, LAYERS: 2}


class Ran(NamedTuple):
    has_passed: bool
    tensors: list
    lines: dict  # by file and function


class Trial(NamedTuple):
    altered: list  # tests
    has_other_bits: bool
    fails: bool


def run(item, package, *, with_lines=False):
    tensors, lines, depth = [], defaultdict(set), 0

    def on_call(frame, event, value):
        nonlocal depth
        path = frame.f_code.co_filename
        if not path.startswith(package) or path.startswith(f"{package}test/"):
            return None
        depth += 1
        frame.f_trace_lines = with_lines
        return in_frame

    def in_frame(frame, event, value):
        nonlocal depth
        if event == "line":
            function = frame.f_code.co_qualname.partition(".<locals>")[0]
            lines[frame.f_code.co_filename, function].add(frame.f_lineno)
        elif event == "return":
            depth -= 1
            if not depth:
                tensors.extend(returned(frame, value))
        return in_frame

    seed = zlib.crc32(item.nodeid.encode())
    for seed_one in (random.seed, numpy.random.seed, torch.manual_seed):
        seed_one(seed)
    sys.settrace(on_call)
    try:
        reports = runtestprotocol(item, log=False)
    finally:
        sys.settrace(None)
    return Ran(all(report.passed for report in reports), tensors, dict(lines))


def returned(frame, value):
    owner = frame.f_locals.get("self") if frame.f_code.co_name == "step" else None
    if isinstance(owner, torch.optim.Optimizer):
        value = [group["params"] for group in owner.param_groups]
    found = []
    for leaf in tree_leaves(value):
        if type(leaf) in (torch.Tensor, torch.nn.Parameter):
            with contextlib.suppress(RuntimeError, TypeError):  # it has no values
                values = torch.from_numpy(leaf.detach().double().numpy().copy())
                found.append((leaf.dtype, values))
    return found


def differ(before, now, *, by_rounding):
    for (dtype, old), (_, new) in zip(before, now, strict=False):
        if old.shape != new.shape:
            return True
        largest = float(old.nan_to_num(0, 0, 0).abs().max()) if old.numel() else 0
        # Less than a millionth may be a zero's rounding.
        allowed = 0 if by_rounding else max(ROUNDING.get(dtype, 0) * largest, 1e-6)
        if not torch.allclose(old, new, rtol=0, atol=allowed, equal_nan=True):
            return True
    return False


class Witness:
    """A pytest plugin that takes over once the tests are collected."""

    def __init__(self, package, seed, faults, commits, out):
        self.package = f"{Path(package).resolve()}/"
        self.random = random.Random(seed)
        self.wanted_faults, self.commits, self.out = int(faults), int(commits), Path(out)
        self.items, self.before = {}, {}
        self.tests = defaultdict(set)  # by file and function
        self.lines = defaultdict(set)
        self.tests_by_line = defaultdict(set)
        self.sources = {}

    def pytest_runtestloop(self, session):
        self.survey(session.items)
        plan = {"faults": self.draw_faults(), "rewrites": self.draw_rewrites()}
        plan["renamed"] = self.draw_name()
        plan["functions"] = [[*place, len(tests)] for place, tests in self.tests.items()]
        self.out.write_text(json.dumps(plan))
        return True

    def survey(self, items):
        """Runs each test twice, and keeps those that pass and repeat themselves."""
        first = {item: run(item, self.package) for item in items}
        for item in items:
            ran = run(item, self.package, with_lines=True)
            is_steady = not differ(first.pop(item).tensors, ran.tensors, by_rounding=True)
            if ran.has_passed and is_steady:
                self.items[item.nodeid], self.before[item.nodeid] = item, ran.tensors
            for (path, function), lines in ran.lines.items():
                file = os.path.relpath(path)
                if file not in self.sources:
                    self.sources[file] = Source(file)
                if function in self.sources[file].functions:
                    self.tests[file, function].add(item.nodeid)
                    self.lines[file, function] |= lines
                    for line in lines:
                        self.tests_by_line[file, line].add(item.nodeid)
        self.live = defaultdict(list)
        for value in gc.get_objects():
            if type(value) is types.FunctionType:
                self.live[value.__code__.co_filename, value.__code__.co_qualname].append(value)
        gc.freeze()

    def draw_faults(self):
        """Returns commits, each with faults in functions that no test runs two of."""
        by_line = defaultdict(list)
        for edit in self.possible(Source.faults):
            by_line[edit.file, edit.line].append(edit)
        commits = [[] for _ in range(self.commits)]
        for line in self.random.sample(sorted(by_line), len(by_line)):
            edit = self.random.choice(by_line[line])
            tests = self.tests[edit.file, edit.function]
            free = [one for one in commits if all(tests.isdisjoint(f["tests"]) for f in one)]
            if not free or len(tests) > len(self.items) * WIDEST:
                continue
            trial = self.attempt(edit)
            if trial and trial.altered:
                fault = {"edit": edit, "tests": sorted(tests), **trial._asdict()}
                max(free, key=len).append(fault)
            if sum(map(len, commits)) == self.wanted_faults:
                break
        return [{"faults": one, "decoys": self.draw_decoys(one)} for one in commits if one]

    def draw_decoys(self, faults):
        places = set()
        for fault in faults:
            own = fault["edit"].file, fault["edit"].function
            near = [
                p for p, tests in self.tests.items() if fault["altered"][0] in tests and p != own
            ]
            places.update(self.random.sample(near, min(len(near), DECOYS_PER_FAULT)))
        return [self.sources[file].decoy(function) for file, function in sorted(places)]

    def draw_rewrites(self):
        """Returns rewrites of different functions. Those of arithmetic must move some bits."""
        edits = list(self.possible(Source.rewrites))
        wanted, found = dict(WANTED_REWRITES), {}
        for edit in self.random.sample(edits, len(edits)):
            place = edit.file, edit.function
            if (
                not wanted[edit.kind]
                or place in found
                or len(self.tests[place]) > len(self.items) * WIDEST
            ):
                continue
            # A helper with no type hints breaks TorchScript, which reads the unedited file here.
            if edit.kind == HELPER and any("script" in test for test in self.tests[place]):
                continue
            trial = self.attempt(edit)
            if not trial or trial.fails or (trial.altered and edit.kind != LAYERS):
                continue
            if trial.has_other_bits or edit.kind == HELPER:
                wanted[edit.kind] -= 1
                found[place] = edit
        return list(found.values())

    def draw_name(self):
        """Returns a function's name that the tests use, and that no file or other library has."""
        tests = "".join({item.path.read_text() for item in self.items.values()})
        taken = {file.stem for file in Path().rglob("*")} | {*dir(torch), *dir(torch.nn.functional)}
        names = {function for _, function in self.tests if "." not in function and "_" in function}
        return self.random.choice(sorted(name for name in names - taken if f"{name}(" in tests))

    def possible(self, edits_of):
        for (file, function), lines in sorted(self.lines.items()):
            yield from (e for e in edits_of(self.sources[file], function) if e.line in lines)

    def attempt(self, edit):
        """Tries an edit in a fork. Returns None if that hangs or dies."""
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            try:
                signal.alarm(TRIAL_SECONDS)
                with os.fdopen(writer, "wb") as pipe:
                    pickle.dump(tuple(self.try_here(edit)), pipe)
            finally:
                os._exit(0)
        os.close(writer)
        with os.fdopen(reader, "rb") as pipe:
            data = pipe.read()
        os.waitpid(pid, 0)
        return Trial(*pickle.loads(data)) if data else None

    def try_here(self, edit):
        path = str(Path(edit.file).resolve())
        module = compile(edited(self.sources[edit.file].data, [edit]), path, "exec")
        [code] = [code for code in codes_in(module) if code.co_qualname == edit.function]
        for function in self.live[path, edit.function]:
            function.__code__ = code
            exec(edit.appended, function.__globals__)
        altered, has_other_bits, fails = [], False, False
        tests = sorted(self.tests_by_line[edit.file, edit.line] & self.items.keys())
        for number, test in enumerate(self.random.sample(tests, len(tests))):
            has_effect = altered if edit.kind == FAULT else has_other_bits or edit.kind == HELPER
            if fails or (number == FIRST_TESTS and not has_effect):
                break
            self.items[test].repr_failure = self.items[test]._repr_failure_py = lambda *_, **__: ""
            ran = run(self.items[test], self.package)
            fails |= not ran.has_passed
            has_other_bits |= differ(self.before[test], ran.tensors, by_rounding=True)
            if differ(self.before[test], ran.tensors, by_rounding=False):
                altered.append(test)
        return Trial(altered, has_other_bits, fails)


def codes_in(code):
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from codes_in(constant)


class Recorder:
    """A pytest plugin that saves what each test is given."""

    def __init__(self, package, out):
        self.package, self.out = f"{Path(package).resolve()}/", Path(out)

    def pytest_runtestloop(self, session):
        runs = {item.nodeid: tuple(run(item, self.package)) for item in session.items}
        self.out.write_bytes(pickle.dumps(runs))
        return True


def tests_that_differ(base_file, head_file):
    base, head = (pickle.loads(file.read_bytes()) for file in (base_file, head_file))
    pairs = {test: (Ran(*base[test]), Ran(*head[test])) for test in base.keys() & head.keys()}
    return {
        test
        for test, (old, new) in pairs.items()
        if old.has_passed != new.has_passed or differ(old.tensors, new.tensors, by_rounding=False)
    }


if __name__ == "__main__":
    sys.path.insert(0, "")
    split = sys.argv.index("--")
    plugin = {"draw": Witness, "record": Recorder}[sys.argv[1]](*sys.argv[2:split])
    sys.exit(pytest.main(sys.argv[split + 1 :], plugins=[plugin]))
