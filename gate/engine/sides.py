"""Turns a case's plan into what it takes to start each side's processes.

A *side* is the case as the working tree (`head`) or the base commit has it.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from ..judge.signatures import is_first_form
from ..protocol import Job, Sources, Task
from ..records import ModelCase, ScriptCase, Topic
from ..system.files import slug
from .plan import Options, Plan
from .provenance import Tree
from .scripts.side import ScriptSide
from .workers.launch import Launch
from .workers.server import ForkServers


@dataclass(frozen=True)
class Workplace:
    """What the runner provides for one case."""

    scratch: Path
    log: IO[bytes]
    card: str | None  # its workers' `CUDA_VISIBLE_DEVICES`
    python: str
    base_python: str


def model_launches(
    plan: Plan, place: Workplace, options: Options, servers: ForkServers
) -> tuple[Launch, Launch | None]:
    """Returns the launches of the working tree's first worker, and of any base's."""
    job = _first_job(plan, place, options, servers.machine.pauses)
    case = job.case
    family = f"{case.factory} {case.device.name} {case.backend.use} {plan.head.folder}"
    head = Launch(servers, place.python, job, place.log, family, plan.head.code)
    if not plan.base:
        return head, None
    assert isinstance(plan.base.case, ModelCase)
    base_job = replace(
        job,
        task=Task.COUNT,
        times_eager=False,
        case=plan.base.case,
        folder=str(plan.base.folder),
        cache=str(place.scratch / "base"),
        sources=plan.base.sources,
        shared_cache=job.shared_cache if place.base_python == place.python else None,
    )
    return head, Launch(servers, place.base_python, base_job, place.log, family, plan.base.code)


def script_sides(plan: Plan, place: Workplace) -> tuple[ScriptSide, ScriptSide | None]:
    """Returns the working tree's side of a script, and any base's."""
    own, other = plan.head, plan.base
    assert isinstance(own.case, ScriptCase)
    own_tree = Tree(str(own.folder), str(place.scratch / "head"), _head_sources(plan), own.code)
    head = ScriptSide(own.case, place.python, own_tree, own.code.root, place.card, place.log)
    if not other:
        return head, None
    assert isinstance(other.case, ScriptCase)
    base = replace(
        head,
        case=other.case,
        python=place.base_python,
        tree=Tree(str(other.folder), str(place.scratch / "base"), other.sources, other.code),
        root=other.code.root,
        is_base=True,
        has_other_python=place.base_python != place.python,
    )
    return head, base


def _first_job(plan: Plan, place: Workplace, options: Options, pauses: Path) -> Job:
    case = plan.head.case
    assert isinstance(case, ModelCase)
    kernels = None
    shared_cache = None
    if case.thresholds.compile_seconds is None:  # a budget is about compiling from an empty cache
        shared_cache = str(place.scratch / "shared")
        if options.compile_cache:
            kernels = str(Path(options.compile_cache, slug(case.id)).absolute())
    return Job(
        Task.CHECK,
        case,
        folder=str(plan.head.folder),
        cache=str(place.scratch / "head"),
        out=str(options.out.absolute()),
        stored_outputs=str(plan.stored_outputs.absolute()) if plan.stored_outputs else None,
        sources=_head_sources(plan),
        pauses=None if place.card else str(pauses),  # timings on other cards don't freeze it
        card=place.card,
        has_first_signature=_has_first_signature(plan),
        kernels=kernels,
        shared_cache=shared_cache,
    )


def _has_first_signature(plan: Plan) -> bool:
    """Tells whether changed results were accepted by a signature in the first form."""
    return any(
        acceptance.topic is Topic.RESULTS and is_first_form(acceptance.value)
        for acceptance in plan.evidence.all_acceptances
    )


def _head_sources(plan: Plan) -> Sources | None:
    """Returns where the working tree's side must take its code from, if there are two trees."""
    if plan.head.sources or not plan.base or not plan.base.sources:
        return plan.head.sources
    return replace(plan.base.sources, tree=plan.base.sources.head)
