"""One timing sample: its blocks, and the cores of its threads."""

import asyncio
import os
import re
import sys

import pytest

from torchgate.engine.models.interleave import Stopwatch, time_interleaved

MODELS = """
    import os, torch

    def model(x):
        y = x.tanh()
        threads = os.listdir("/proc/self/task")
        cores = [core for thread in threads for core in os.sched_getaffinity(int(thread))]
        print("apart", os.getpid(), len(threads) == 2 and len(cores) == len(set(cores)))
        return y

    def make():
        return model, torch.ones(2**18)
"""
SPEC = """
    devices: {cpu: {backends: eager, threads: 2}}
    models: {m: {factory: "models.py:make"}}
"""


def blocks_of(sides):
    return asyncio.run(time_interleaved(sides))


def side(name, calls, seconds, rough):
    async def time(iterations):
        calls.append(name)
        return {"": seconds}

    return Stopwatch(time, {"": rough})


def test_a_disturbed_warm_up_does_not_shorten_the_sample():
    def rounds(rough):
        return len(blocks_of([side(name, [], 0.011, rough) for name in "ab"])[0])

    assert rounds(rough=0.5) == rounds(rough=0.011) == 12


def cold_start(seconds, rough, is_base=False):
    """Each block begins with a millisecond of cache misses."""

    async def time(iterations):
        return {"": seconds + 0.001 / iterations}

    return Stopwatch(time, {"": rough}, is_base)


@pytest.mark.parametrize("rough", [0.0007, 0.0013, 0.003, 0.05])
@pytest.mark.parametrize("eager", [0.0004, 0.0007, 0.001, 0.01])
def test_equal_sides_get_equal_blocks_whatever_a_warm_up_took(rough, eager):
    for own, others in ((0.0003, rough), (rough, 0.0003)):
        sides = [cold_start(0.0003, own), cold_start(0.0003, others, is_base=True)]
        head, base, _ = blocks_of([*sides, cold_start(eager, eager)])
        assert head == base


def test_a_far_faster_base_gets_blocks_long_enough_to_show_it():
    head, base = blocks_of([cold_start(0.01, 0.01), cold_start(0.0003, 0.003, is_base=True)])
    assert head[0][""] / base[0][""] > 25


def test_each_side_goes_first_equally_often():
    calls = []
    blocks_of([side(name, calls, 0.001, 0.001) for name in "abc"])
    assert calls[::3].count("a") == calls[::3].count("b") == len(calls) / 6


@pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="it needs two cores to pin"
)
def test_a_forks_threads_never_share_a_core(project):
    project.write("models.py", MODELS)
    project.write("torchgate.yaml", SPEC)
    log = project.read(f"torchgate-out/{project.torchgate('run').case('m')['measurement']['log']}")
    found = re.findall(r"apart (\d+) (\w+)", log)
    assert {is_apart for process, is_apart in found if process != found[0][0]} == {"True"}
