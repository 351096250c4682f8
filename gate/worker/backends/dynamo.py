"""Reads Dynamo's private records: its graph breaks, its recompiles, and what it gave up on.

Dynamo is the part of `torch.compile` that captures graphs. It keeps a record of each attempt to
compile a function, which is called a frame here. A place is `file:line`, as findings show it.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch._dynamo import eval_frame, exc, utils

from ...records import Status
from ..process.failures import CaseFailed

# Dynamo's exceptions for code that it can't trace. Any other means that a compiler failed.
_UNTRACEABLE = ("Unsupported", "UserError")
# The end of the message with which torch 2.9 skips a function that has a break inside a loop.
_LOOP_SKIP = re.compile(
    r"a for/while loop\n<FrameSummary file (?P<file>.*), line (?P<line>\d+) in (?P<function>.*)>"
)
# Dynamo keeps only its latest records. A choice: more than any model reaches, so none is lost.
_MAX_FRAME_RECORDS = 1_000_000
# A choice: enough of a guard to recognise it, in a line of a report.
_MAX_GUARD_LENGTH = 200

_skipped_loops: dict[str, str] = {}  # the place of each break inside a loop, with its function


class _SkippedFunction(NamedTuple):
    """A function that runs in eager as a whole, as Dynamo couldn't resume after a break in it."""

    place: str
    reason: str
    name: str


def has_compiled_functions() -> bool:
    """Tells whether `torch.compile` has wrapped anything in this process, called or not."""
    return any(eval_frame.cached_backends.values())


def start_counting() -> None:
    """Clears Dynamo's records, and makes it keep all that the functions below read."""
    _skipped_loops.clear()
    exc.SkipFrame.__init__ = _note_skip  # type: ignore[method-assign,assignment]
    utils.graph_break_reasons.clear()
    utils.clear_compilation_metrics()
    utils.set_compilation_metrics_limit(_MAX_FRAME_RECORDS)


@contextmanager
def settings_kept() -> Iterator[None]:
    """Undoes what `start_counting` changes in Dynamo inside the block, for a user's own process."""
    original_init = vars(exc.SkipFrame).get("__init__")  # None if the class only inherits one
    original_limit = utils._compilation_metrics.maxlen
    try:
        yield
    finally:
        exc.SkipFrame.__init__ = original_init  # type: ignore[method-assign,assignment]
        if not original_init:
            del exc.SkipFrame.__init__
        utils.set_compilation_metrics_limit(original_limit or 0)


def graphs() -> int:
    """Returns how many graphs Dynamo has captured in this process."""
    return int(utils.counters["stats"]["unique_graphs"])


def graph_breaks() -> list[str]:
    """Returns each graph break's place and reason.

    The counter that PyTorch's benchmarks read misses branches on a tensor's value, and breaks
    inside a loop or a `try`, which leave their whole function to eager.
    """
    breaks = []
    for resumed in utils.graph_break_reasons:
        reason = _short_reason(resumed.reason)
        if resumed.user_stack:
            innermost = resumed.user_stack[-1]
            reason = f"{place(innermost.filename, innermost.lineno)}: {reason}"
        breaks.append(reason)
    for skipped in _skipped_functions():
        breaks.append(
            f"{skipped.place}: {skipped.reason}, so all of `{skipped.name}` runs in eager"
        )
    return breaks


def failed_guards() -> tuple[str, ...]:
    """Returns each recompiled function's place, and the guard that its last version failed."""
    messages = []
    for frame in utils.get_compilation_metrics():
        if frame.recompile_reason:
            messages.append(
                f"{place(frame.co_filename, frame.co_firstlineno)}: `{frame.co_name}` recompiled, "
                f"as the guard `{_guard_in(frame.recompile_reason)}` failed"
            )
    return tuple(dict.fromkeys(messages))


def operators_in(graph: torch.fx.GraphModule) -> list[str]:
    """Returns the name of each function, method or module that a captured graph calls."""
    targets = [node.target for node in graph.graph.nodes if node.op.startswith("call_")]
    return [str(getattr(target, "__name__", target)) for target in targets]


def raise_if_gave_up() -> None:
    """Raises CaseFailed if Dynamo fell back to eager for any reason but a graph break."""
    for frame in utils.get_compilation_metrics():
        if _hit_recompile_limit(frame):
            cause = (
                "Dynamo reached its recompile limit, and ran later calls in eager. "
                'Run with TORCH_LOGS="recompiles" to see what keeps changing'
            )
            raise CaseFailed(Status.NOT_COMPILED, cause)
        if frame.fail_type and frame.fail_type not in _UNTRACEABLE:
            first_paragraph = (frame.fail_reason or "").split("\n\n")[0]
            reason = " ".join(first_paragraph.split())
            cause = f"compiling `{frame.co_name}` failed, and `suppress_errors` hid it: {reason}"
            raise CaseFailed(Status.NOT_COMPILED, cause)


def why_switched_off() -> str | None:
    """Names the setting that switches Dynamo off, or returns None if it is on."""
    for variable in ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"):
        if os.environ.get(variable) == "1":
            return f"{variable}=1 is set. Unset it"
    if torch._dynamo.config.disable:
        return "`torch._dynamo.config.disable` is set. Unset it"
    return None


def why_nothing_compiled() -> str:
    """Returns the likeliest reason why a model that was called gave no graph."""
    if cause := why_switched_off():
        return cause
    if breaks := graph_breaks():
        return breaks[0]
    return "Dynamo is switched off for this model, or found no tensor operation in it"


def place(filename: str | None, line: int | None) -> str:
    """Returns `file:line`, with the file relative to the project or to `site-packages`."""
    path = Path(filename or "?")
    if path.is_relative_to(Path.cwd()) and "site-packages" not in path.parts:
        return f"{path.relative_to(Path.cwd())}:{line}"
    in_library = str(path).rpartition("site-packages/")[2]  # any other path stays whole
    return f"{in_library}:{line}"


def _skipped_functions() -> list[_SkippedFunction]:
    skipped = []
    for frame in utils.get_compilation_metrics():
        if frame.fail_type in _UNTRACEABLE and not _hit_recompile_limit(frame):
            start = place(frame.co_filename, frame.co_firstlineno)
            reason = _short_reason(frame.fail_reason)
            skipped.append(_SkippedFunction(start, reason, str(frame.co_name)))
    recorded_by_dynamo = {function.name for function in skipped}
    for break_place, name in _skipped_loops.items():
        if name not in recorded_by_dynamo:
            skipped.append(_SkippedFunction(break_place, "A break inside a loop", name))
    return skipped


def _note_skip(error: exc.SkipFrame, *arguments: object, **keywords: object) -> None:
    """Stands in for `SkipFrame.__init__`. torch 2.9 keeps no other record of a break in a loop."""
    exc.TorchDynamoException.__init__(error, *arguments, **keywords)
    if match := _LOOP_SKIP.search(str(error)):
        _skipped_loops[place(match["file"], int(match["line"]))] = match["function"]


def _hit_recompile_limit(frame: utils.CompilationMetrics) -> bool:
    reason = _short_reason(frame.fail_reason).lower()
    return frame.fail_type == "RecompileLimitExceeded" or "recompile limit" in reason


def _guard_in(recompile_reason: str) -> str:
    """Returns the guard, without the compilation's number before it and the source after it."""
    guard = re.sub(r"^[\d/]+: |\s+# .*", "", _short_reason(recompile_reason))
    return guard[:_MAX_GUARD_LENGTH]


def _short_reason(text: str | None) -> str:
    """Returns the first line of one of Dynamo's messages, with its term for a branch explained."""
    first_line = (text or "").strip().partition("\n")[0]
    if first_line.startswith("generic_jump"):
        return "Data-dependent branching"
    return first_line
