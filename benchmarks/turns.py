"""Our timing against a plain loop's.

The machine's speed drifts by more than the few percent in question, so the two take turns: each of
our samples is followed at once by one of the plain loop's, and the ratios' median counts.
"""

import statistics
import subprocess
from contextlib import closing

from harness import plan_of

from torchgate.engine.models.timer import Timer
from torchgate.engine.models.warm import Role, WarmWorkers
from torchgate.engine.plan import Options
from torchgate.engine.runner import open_runner
from torchgate.engine.workers.environment import variables_for
from torchgate.store.project import Project


def against_plain(folder, arguments, turns, series=""):
    """Yields each case, both sides' milliseconds and their ratio.

    `arguments(job)` starts the plain loop, which answers each line of its input with a time.
    """
    own = Project.load(str(folder / "torchgate.yaml"), None)
    with open_runner(own.spec, Options(folder / "torchgate-out")) as runner:
        for case in own.spec.cases:
            with runner.launches(plan_of(own, case)) as (launch, _):
                pairs = list(_take_turns(launch, arguments(launch.job), turns, series))
            medians = map(statistics.median, zip(*pairs, strict=True))
            yield case, *medians, statistics.median(ours / plain for ours, plain in pairs)


def _take_turns(launch, arguments, turns, series):
    run = launch.servers.machine.run
    with closing(WarmWorkers(launch, None)) as warm:
        timer = Timer(launch, warm)
        warm.by_role[Role.HEAD], report = run(launch.prepare())
        assert not report.measurement.failure, report.measurement.failure
        with subprocess.Popen(
            [launch.python, *arguments],
            env=variables_for(threads=1) | {"PJRT_DEVICE": "CPU"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as plain:
            assert plain.stdout.readline() == "ready\n"
            for _ in range(turns):
                timing = run(timer.sample(has_base=False, has_eager=True)).speedup
                print(file=plain.stdin, flush=True)
                ours = statistics.median(timing.series.get(series, timing).candidate)
                yield 1e3 * ours, float(plain.stdout.readline())
