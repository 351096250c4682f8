"""Compares the optimizer's settings for each parameter, however the parameters are grouped."""

import math
from collections import defaultdict
from collections.abc import Iterator

from ..protocol.steps import Step
from ..units import significant, some
from .step_words import Difference, Topic, Words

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
_DIGITS = 7


def other_settings(own: Step, leader: Step, words: Words) -> Iterator[Difference]:
    names_by_groups: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name in own.groups:
        if name in leader.groups:
            names_by_groups[own.groups[name], leader.groups[name]].append(name)
    for key, label in _SETTINGS.items():
        names_by_values: dict[tuple[str, str], list[str]] = defaultdict(list)
        for (own_group, leaders_group), names in names_by_groups.items():
            now, before = own.settings[own_group].get(key), leader.settings[leaders_group].get(key)
            if now and before and not _are_close(now, before):
                names_by_values[_spell(now), _spell(before)] += names
        for (now, before), names in names_by_values.items():
            whose = "" if len(names) == len(own.groups) else some(names)
            if key == "weight_decay" and whose and "0" in (now, before):
                verb = "gets" if len(names) == 1 else "get"
                summary = f"{whose} now {verb} weight decay {words.contrast(now, before)}"
            else:
                summary = f"{label}{whose and f' of {whose}'} is {words.contrast(now, before)}"
            yield Difference(Topic.SETTINGS, summary, is_certain=True)


def _are_close(one: str, other: str) -> bool:
    if one == other or "True" in (one, other) or "False" in (one, other):
        return one == other
    values, others = _numbers(one), _numbers(other)
    return len(values) == len(others) and all(
        math.isclose(a, b, rel_tol=_TOLERANCE, abs_tol=1e-15)
        for a, b in zip(values, others, strict=True)
    )


def _spell(text: str) -> str:
    if text in ("True", "False"):
        return text
    return ", ".join(significant(number, _DIGITS) for number in _numbers(text))


def _numbers(text: str) -> list[float]:
    return [
        float(part == "True") if part.isalpha() and part[0].isupper() else float(part)
        for part in text.split(", ")
    ]
