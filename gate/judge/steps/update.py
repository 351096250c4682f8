"""Judges each parameter's settings, however the parameters are grouped, and then its update."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ...protocol.steps import Step, Tensors
from ...units import relative_size, significant, some
from .limits import Limits
from .pairs import Pair
from .words import Difference, Topic, Words

# The settings that decide what torch's optimizers compute, each with its name in a message. Any
# other may only pick an implementation, as `fused` does. If it does more, the update shows that.
_SETTINGS = {
    "lr": "the learning rate",
    "weight_decay": "the weight decay",
    "betas": "`betas`",
    "eps": "`eps`",
    "momentum": "the momentum",
    "dampening": "`dampening`",
    "nesterov": "`nesterov`",
    "amsgrad": "`amsgrad`",
    "maximize": "`maximize`",
    "alpha": "`alpha`",
    "rho": "`rho`",
    "centered": "`centered`",
    "lr_decay": "`lr_decay`",
}
_TOLERANCE = 1e-6  # a schedule may be computed in float32, whose machine epsilon is 1.2e-7
_NO_RATE = 1e-15  # where a schedule ends at 0, float64 may leave about this much
_DIGITS = 7  # enough to show a difference of that tolerance
_SWITCHES = {"False": "0", "True": "1"}


def other_settings(pair: Pair, words: Words) -> Iterator[Difference]:
    names = [name for name in pair.own.tensors(Tensors.GRADIENTS) if name in pair.leader.groups]
    for key, label in _SETTINGS.items():
        names_by_values: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name in names:
            now, before = _setting(pair.own, name, key), _setting(pair.leader, name, key)
            if now and before and now != before and not _are_close(now, before):
                names_by_values[_spell(now), _spell(before)].append(name)
        for (now, before), affected in names_by_values.items():
            contrast = words.contrast(now, before)
            if len(affected) == len(names):
                summary = f"{label} is {contrast}"
            elif key == "weight_decay" and "0" in (now, before):
                verb = "gets" if len(affected) == 1 else "get"
                summary = f"{some(affected)} now {verb} weight decay {contrast}"
            else:
                summary = f"{label} of {some(affected)} is {contrast}"
            yield Difference(Topic.SETTINGS, summary, is_certain=True)


def other_update(pair: Pair, limits: Limits, words: Words) -> Iterator[Difference]:
    worst = limits.worst(pair, Tensors.UPDATED)
    if not worst:
        return
    size = relative_size(worst.error)
    summary = f"on the same gradients, the update of `{worst.name}` differs by {size}"
    own, leaders = (" and ".join(step.optimizers) for step in (pair.own, pair.leader))
    if own != leaders:
        detail = f"The optimizer is {words.contrast(own, leaders)}."
    else:
        detail = "The optimizer's settings are the same, so its code or its state differs."
    yield Difference(Topic.UPDATE, summary, detail, worst.error, worst.allowed)


def _setting(step: Step, name: str, key: str) -> str:
    return step.settings[step.groups[name]].get(key, "")


def _are_close(one: str, other: str) -> bool:
    values, others = _numbers(one), _numbers(other)
    return len(values) == len(others) and all(
        math.isclose(a, b, rel_tol=_TOLERANCE, abs_tol=_NO_RATE)
        for a, b in zip(values, others, strict=True)
    )


def _spell(text: str) -> str:
    if text in _SWITCHES:
        return text
    return ", ".join(significant(number, _DIGITS) for number in _numbers(text))


def _numbers(text: str) -> list[float]:
    return [float(_SWITCHES.get(part, part)) for part in text.split(", ")]
