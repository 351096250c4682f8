"""The luck of a heap's layout must not pass for a change."""

import platform
import re
import statistics

import pytest

MODELS = """
    import os, resource, torch

    kept = [torch.empty(4**n) for n in range(3, 11)]

    blocks = [torch.empty(2**20) for _ in range(400)]
    freed = {block.data_ptr() >> 20 for block in blocks[:-2:2]}
    del blocks[:-2:2]

    def model(x):
        print("reused", os.getpid(), torch.empty(2**20 - 99).data_ptr() >> 20 in freed)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        temporaries = [bytearray(b"x") * 30_000_000 for _ in range(4)]
        print("faults", resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
        print("layout", os.getpid(), [t.data_ptr() - kept[0].data_ptr() for t in kept])
        return x + len(temporaries)

    def make():
        return model, torch.ones(2)
"""
SPEC = "{devices: {cpu: {backends: eager}}, models: {m: {factory: 'models.py:make'}}}"
needs_glibc = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="its heap is what varies"
)


@pytest.fixture(scope="module")
def log(shared_project):
    shared_project.write("models.py", MODELS)
    shared_project.write("torchgate.yaml", SPEC)
    case = shared_project.torchgate("run").case("m")
    return shared_project.read(f"torchgate-out/{case['measurement']['log']}")


@needs_glibc
def test_temporaries_keep_their_pages_from_call_to_call(log):
    assert statistics.median(map(int, re.findall(r"faults (\d+)", log))) < 10


def test_each_timing_process_has_a_layout_of_its_own(log):
    layouts = dict(re.findall(r"layout (\d+) (.*)", log))
    assert len(set(layouts.values())) == len(layouts) >= 5


@needs_glibc
def test_a_fork_leaves_alone_the_holes_in_its_parents_heap(log):
    found = re.findall(r"reused (\d+) (\w+)", log)
    in_forks = [is_reused for process, is_reused in found if process != found[0][0]]
    assert set(in_forks) == {"False"}
