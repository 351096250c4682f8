"""What users of a model rely on, besides its numbers. Each breach is a sentence."""

from collections.abc import Iterator
from typing import Any

from ...units import count, some
from ..model.copies import Copy
from ..model.snapshot import Role, Snapshot
from .weights import checkpoint, ties


def in_build(copy: Copy, base: dict[str, Any], renames: dict[str, str]) -> Iterator[str]:
    shared = {renames.get(key, key) for key in base["keys"]} & checkpoint(copy.model).keys()

    def tied(groups: list[list[str]]) -> set[tuple[str, str]]:
        kept = (sorted(key for key in group if key in shared) for group in groups)
        return {(a, b) for keys in kept for index, a in enumerate(keys) for b in keys[index + 1 :]}

    before = tied([[renames.get(key, key) for key in group] for group in base["ties"]])
    now = tied(ties(copy.model))
    for pairs, text in ((before - now, "are no longer tied"), (now - before, "are now tied")):
        if pairs:
            one, other = min(pairs)
            yield (
                f"`{one}` and `{other}` {text}"
                + f", and {count(len(pairs) - 1, 'more pair')}" * (len(pairs) > 1)
            )
    for path in sorted(base["dropout"].keys() & copy.dropout.keys()):
        if (old := base["dropout"][path]) != (new := copy.dropout[path]):
            yield f"the dropout rate `{path}` went from {old:g} to {new:g}"
            break


def lost_gradients(before: list[Snapshot], now: list[Snapshot], names: set[str]) -> list[str]:
    """Of the parameters that are still there. The base's leaves are still entries."""
    had = dict.fromkeys(
        k for s in before if s.role is Role.GRADIENT for k, v in s.leaves.items() if "offset" in v
    )
    has = {k for s in now if s.role is Role.GRADIENT for k, v in s.leaves.items() if v is not None}
    return [path for path in had if path not in has and path in names]


def in_results(before: list[Snapshot], now: list[Snapshot], lost: list[str]) -> Iterator[str]:
    if lost:
        yield (
            f"{count(len(lost), 'parameter')} lost {'its' if len(lost) == 1 else 'their'} gradient:"
            f" {some(lost, 4)}"
        )
    outputs = [
        {k for s in side if s.role is Role.OUTPUT for k in s.leaves} for side in (before, now)
    ]
    if gone := sorted(outputs[0] - outputs[1]):
        yield f"the output no longer has {some(gone)}"
