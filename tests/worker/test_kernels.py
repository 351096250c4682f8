"""What a profile shows of the native work in an iteration, and of all the rest."""

import datetime
import itertools
import sys
import threading
import time
from time import perf_counter

import pytest
import torch
from tqdm import tqdm

from torchgate.records import Backend, pace
from torchgate.worker.backends import cache
from torchgate.worker.measure import kernels, long_iterations
from torchgate.worker.measure.clock_reads import watching_clock_reads
from torchgate.worker.measure.operators import profile_with_kernels
from torchgate.worker.process import forking
from torchgate.worker.process.threads import activity_of_other_threads
from trials import run_trial


@pytest.fixture(autouse=True)
def plain_project(monkeypatch):
    """The other test files in this process would count as the project's code."""
    monkeypatch.setattr(kernels, "project_mentions_internals", lambda: False)


def side_of(model):
    return run_trial(lambda: (model, torch.ones(8, 8))).side


def kernels_of(model):
    return profile_with_kernels(side_of(model))[1]


def plain(x):
    return (x @ x).softmax(0)


def test_only_the_same_kernels_on_the_same_forms_share_a_digest():
    turned, wide = torch.ones(8, 8).T, torch.ones(8, 8, dtype=torch.float64)
    models = [
        plain,
        lambda x: (x @ x).softmax(1),
        lambda x: (x @ turned).softmax(0),
        lambda x: (wide @ wide).softmax(0),
        lambda x: plain(plain(x)),
    ]
    digests = [kernels_of(model).digest for model in models]
    assert len(set(digests)) == len(models)
    assert kernels_of(lambda y: y.matmul(y).softmax(dim=0)).digest == digests[0]


def test_the_settings_of_the_process_are_in_the_digest(monkeypatch):
    side = side_of(plain)
    digests = {profile_with_kernels(side)[1].digest}
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    digests.add(profile_with_kernels(side)[1].digest)
    monkeypatch.setenv("MKL_CBWR", "COMPATIBLE")
    digests.add(profile_with_kernels(side)[1].digest)
    assert len(digests) == 3
    monkeypatch.setattr(kernels, "project_mentions_internals", lambda: True)
    assert profile_with_kernels(side)[1] is None


def test_a_wait_is_time_outside_the_kernels():
    found = kernels_of(lambda x: time.sleep(0.03) or plain(x))
    assert found.digest == kernels_of(plain).digest and found.other_seconds >= 0.029


def test_uneven_calls_are_a_stall_only_if_their_work_differs():
    calls = itertools.count()
    models = {
        "busy machine": plain,
        "more kernels": lambda x: plain(plain(x)) if next(calls) % 4 == 0 else plain(x),
    }
    stalls = {}
    for name, model in models.items():
        side = side_of(model)
        side.paces = [60.0, 90.0] * 6
        stalls[name] = long_iterations.study(side).may_stall
    assert stalls == {"busy machine": False, "more kernels": True}

    side = side_of(lambda x: time.sleep(0.1 * (next(calls) % 4 == 0)) or plain(x))
    side.paces = [0.01, 0.1] * 6
    assert long_iterations.study(side).may_stall


@pytest.mark.parametrize(
    ("has_base", "compiles", "wanted"), [(True, False, 3), (False, False, 6), (True, True, 6)]
)
def test_long_eager_calls_are_not_repeated_where_the_base_repeats_them(
    monkeypatch, has_base, compiles, wanted
):
    monkeypatch.setattr(pace, "_LONG_SECONDS", 0)
    monkeypatch.setattr(torch._dynamo.eval_frame, "cached_backends", {})
    calls = []

    def factory():
        inner = torch.compile(plain, backend="eager") if compiles else plain
        return lambda x: calls.append(1) or inner(x), torch.randn(8, 8)

    trial = run_trial(factory, has_base=has_base, backend=Backend("eager", "eager"))
    assert (trial.measurement.failure, len(calls)) == (None, wanted)


def test_reading_a_clock_is_seen_under_any_name():
    with watching_clock_reads() as names:
        time.sleep(0)
        plain(torch.ones(2, 2))
        assert not names
        perf_counter(), time.time_ns(), datetime.datetime.now()
    assert names == {"perf_counter", "time_ns", "now"}


def test_inductors_own_modules_are_not_the_projects_code(monkeypatch, tmp_path):
    (module := tmp_path / "graph.py").write_text("import torch._inductor")
    monkeypatch.setattr(cache, "project_files", lambda: [str(module)])
    assert cache.project_mentions_internals()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    assert not cache.project_mentions_internals()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_threads_that_only_wake_now_and_then_do_not_forbid_a_fork():
    with tqdm(total=1):
        monitor = tqdm.monitor.native_id
    assert monitor in activity_of_other_threads()
    assert monitor not in forking._activity_outside_openmp()

    done = threading.Event()
    idle, other = (threading.Thread(target=done.wait) for _ in range(2))
    with forking.starting_idle_threads():
        idle.start()
    other.start()
    watched = forking._activity_outside_openmp()
    done.set()
    assert other.native_id in watched and idle.native_id not in watched
