"""Gathers a script's measurement: how its results compare, and the metrics of its runs.

A *side* is the working tree (`head`) or the base commit, and the *duel* is the record of their
comparison. A sample is one run on each side. A script takes its own times, so it runs alone.
"""

import random
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from ...errors import GitError
from ...protocol import Job, Task
from ...protocol.steps import Stepping
from ...protocol.watching import NO_TEST, Pass, Selection
from ...records import (
    Duel,
    Environment,
    Gap,
    Measurement,
    ModelCase,
    Sampling,
    ScriptResults,
)
from ...repo.git import Repository
from ...repo.mirror import Mirror, folders_to_link
from ...repo.reach import Reach
from ...system.host import processor
from ...units import count
from ..plan import Options, Plan
from ..provenance import sharing_advice, with_usage, with_wrong_source
from ..workers.launch import Launch
from ..workers.server import ForkServers
from .events import Observed
from .failure import RunFailedError
from .metrics import measure_metrics
from .side import ScriptSide
from .suite import SuiteComparison, without_base
from .training import TrainingComparison


class ScriptSampler:
    peak_resident = 0  # not measured, as a script has the machine's memory to itself

    def __init__(
        self,
        head: ScriptSide,
        base: ScriptSide | None,
        plan: Plan,
        options: Options,
        servers: ForkServers,
    ) -> None:
        self.measurement = Measurement()  # all that is known so far
        self._head = head
        self._base = base  # None too once it has failed
        self._plan = plan
        self._options = options
        self._servers = servers
        self._clock = servers.machine.clock
        self._mirrors = ExitStack()

    def close(self) -> None:
        self._mirrors.close()

    async def start(self, duel: Duel | None, *, has_spare_core: bool) -> None:
        """Compares the results, and takes the first sample. The sides never run at once."""
        self.measurement = await self._probe()
        if self.measurement.failure:
            return
        self.measurement = replace(self.measurement, duel=duel)
        case = self._head.case
        if case.is_watched or case.is_timed or case.steps:
            self._make_mirrors()
        if case.is_watched:
            try:
                await self._compare_results()
            except RunFailedError as error:
                self._fail(error)
            self._check_sources()
        if case.metrics and not self.measurement.failure:
            await self.sample(Sampling.SCRIPT_RUN)

    async def sample(self, what: Sampling) -> None:
        """Runs each side once more, which is the only kind of sample that a script has."""
        start = self._clock()
        sides = [side for side in (self._head, self._base) if side]
        if self.measurement.printed:  # at first the working tree leads, to show the files it needs
            random.SystemRandom().shuffle(sides)
        for side in sides:
            try:
                self._add_metrics(side, await measure_metrics(side))
            except RunFailedError as error:
                self._fail(error)
        self._check_sources()
        seconds = self.measurement.timing_seconds + self._clock() - start
        self.measurement = replace(self.measurement, timing_seconds=seconds)

    async def _probe(self) -> Measurement:
        """Finds the kind of machine, and whether the script's device is there."""
        head = self._head
        device = head.case.device
        if device.name == "cpu":
            machine = processor()
            if head.case.sets_threads:
                machine += f" / {count(device.threads, 'thread')}"
            return Measurement(environment=Environment(machine, torch="", python=""))
        # Only torch can tell, so a worker is asked about a model on that device.
        case = ModelCase.outside_a_spec(head.case.name, device=device, timeout=head.case.timeout)
        cache = head.tree.cache
        job = Job(Task.PROBE, case, head.tree.folder, cache, out=cache, card=head.card)
        report = await Launch(self._servers, head.python, job, head.log).run_async()
        return report.measurement

    def _make_mirrors(self) -> None:
        head, base = self._head, self._base
        links = folders_to_link(head.root)
        run_scratch = Path(head.tree.cache).parents[1]
        ours = [folder.resolve() for folder in (*self._options.written, run_scratch)]
        duel = self.measurement.duel
        for side in filter(None, (head, base)):
            root = Path(side.tree.cache, "tree", head.root.name)
            side.mirror = self._mirrors.enter_context(Mirror.of(side.root, root, links, ours))
            with suppress(GitError):  # outside a repository
                repository = Repository.around(head.root)
                if commit := duel.commit if duel and side.is_base else repository.head():
                    side.mirror.lend_history(repository, commit)

    async def _compare_results(self) -> None:
        head, base, case = self._head, self._base, self._head.case
        if case.same_as:
            leader = replace(head, case=case.same_as)
            results, _ = await TrainingComparison(head, leader, case.same_as.name).run()
            self.measurement = replace(self.measurement, script=results)
            return
        shard = self._options.shard if case.is_sharded else None
        own = None
        if not base or not case.steps:
            own = await head.observe(
                Pass.HASHES, Selection(shard=shard), Stepping(limit=case.steps)
            )
            alone = replace(without_base(own), steps=own.last_step)
            self.measurement = replace(self.measurement, script=alone)
        if not base:
            return
        assert base.tree.sources and base.mirror and head.mirror
        base.mirror.borrow_bytecode(head.mirror, base.tree.sources.changed)
        reach = Reach.of(base.tree.sources, self._plan.gate_files)
        if own and not own.steps:
            compared = await SuiteComparison(head, base, reach, own, shard, self._plan.tell).run()
            if not compared.does_base_train:
                results = replace(compared.results, is_shard=bool(shard))
                self._add_results(results, own, compared.vouched)
                return
        results, own = await TrainingComparison(head, base).run()
        vouched = {NO_TEST} if results.answer else set()
        divergences = [replace(found, edits=reach.digests()) for found in results.divergences]
        self._add_results(replace(results, divergences=tuple(divergences)), own, vouched)

    def _add_results(self, results: ScriptResults, own: Observed, tests: set[str]) -> None:
        """Adds a comparison, with the lines of the tests whose results it vouches for."""
        ran: dict[str, set[int]] = defaultdict(set)
        for test in tests:
            for file, line in own.lines[test]:
                ran[file].add(line)
        lines = {file: tuple(sorted(numbers)) for file, numbers in ran.items()}
        self.measurement = replace(self.measurement, script=results, ran=lines)

    def _add_metrics(self, side: ScriptSide, metrics: dict[str, float]) -> None:
        found, duel = self.measurement, self.measurement.duel
        if not side.is_base:
            self.measurement = replace(found, printed=(*found.printed, metrics))
        elif duel:
            self.measurement = replace(found, duel=replace(duel, printed=(*duel.printed, metrics)))

    def _fail(self, error: RunFailedError) -> None:
        found, base = self.measurement, self._base
        if not error.is_on_base or not base or not found.duel:
            self.measurement = replace(found, failure=error.failure, log_tail=error.output)
            return
        used = with_usage(found, self._head.tree, self._head.usage)
        remedy = sharing_advice(used, self._head.tree, base.tree)
        gap = Gap(f"it can't run on the base: {error.failure.cause}", remedy)
        self.measurement = replace(found, duel=replace(found.duel, no_base=gap))
        self._base = None

    def _check_sources(self) -> None:
        """Notes the files that were read, and whether each side ran its own code."""
        self.measurement = with_usage(self.measurement, self._head.tree, self._head.usage)
        if self._base and (duel := self.measurement.duel):
            duel = with_wrong_source(duel, self._base.tree, self._base.usage)
            if duel.no_base:  # then nothing was compared with the base's code
                self._base = None
                script = self.measurement.script
                script = script and replace(script, answer=None, divergences=())
                self.measurement = replace(self.measurement, script=script)
            self.measurement = replace(self.measurement, duel=duel)
