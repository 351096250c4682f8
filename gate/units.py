"""Numbers and names, written for people."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_LARGE_NUMBERS = (("trillion", 1e12), ("billion", 1e9), ("million", 1e6))


def significant(value: float, digits: int = 3) -> str:
    """Rounds a number to so many significant digits, and writes it without an exponent."""
    rounded = Decimal(f"{value:.{digits}g}")
    return f"{rounded:f}"


def amount(value: float, digits: int = 3) -> str:
    """Writes a number as one would say it: "8.25", "1,340" or "2.9 million"."""
    rounded = float(f"{value:.{digits}g}")
    if rounded >= 1e15:
        return "over 1,000 trillion"
    for word, factor in _LARGE_NUMBERS:
        if rounded >= factor:
            return f"{significant(rounded / factor, digits)} {word}"
    return f"{rounded:,.0f}" if rounded >= 1000 else significant(rounded, digits)


def relative_size(error: float) -> str:
    """Writes a relative error: "1 part in 2.9 million", "0.35%" or "1,300 times their size"."""
    if error >= 10:
        return f"{amount(error, 2)} times their size"
    if error >= 0.1:
        return f"{error:.0%}"
    if 0 < error < 1e-4:
        return f"1 part in {amount(1 / error, 2)}"
    return f"{significant(100 * error, 2)}%"


def rounded_up(ratio: float) -> str:
    """Writes an allowance to three decimals, and never lower than it is."""
    return f"{math.ceil(ratio * 1000) / 1000:.3f}"


def size(gigabytes: float) -> str:
    for unit, factor in (("GB", 1), ("MB", 1e3), ("kB", 1e6)):
        if gigabytes * factor >= 1:
            return f"{significant(gigabytes * factor, 4)} {unit}"
    return f"{gigabytes * 1e9:.0f} B"


def count(number: int, noun: str) -> str:
    """Returns "1 case" or "2 cases"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def some(names: Iterable[str], most: int = 3) -> str:
    """Lists the first few names as code, without repeats, and says how many more there are."""
    distinct = list(dict.fromkeys(names))
    listed = ", ".join(f"`{name}`" for name in distinct[:most])
    return f"{listed} and {len(distinct) - most} more" if len(distinct) > most else listed


def from_target(actual: float, target: float) -> str:
    ratio = actual / target
    return f"{ratio - 1:+.1%} from target" if ratio < 100 else f"{amount(ratio)} times the target"


def flops_text(flops: float) -> str:
    for prefix, factor in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if flops >= factor:
            return f"{significant(flops / factor, 4)} {prefix}FLOP"
    return f"{significant(flops, 4)} FLOP"


def lines(*texts: str) -> str:
    """Joins the texts that aren't empty, one on each line."""
    return "\n".join(text for text in texts if text)


def snake_case(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.lower())


def check_figure(column: str, value: float, digits: int = 3) -> str:
    """Writes a latency or a ratio as PyTorch's check scripts do."""
    return f"{value:.1f} ms/iter" if column == "abs_latency" else f"{value:.{digits}f}x"


def parse_seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(s|m|min|h|)", text.strip())
    if not match or not float(match[1]):
        raise ValueError(f"`{text}` is no time. Write one such as 90s, 10m or 1.5h.")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
