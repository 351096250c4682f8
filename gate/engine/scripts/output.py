"""Finds `:name,value;` in a script's output, of which it holds only a little at a time."""

import re
from contextlib import suppress

from ... import limits

Value = int | float | str

_MAX_NAME, _MAX_VALUE = 200, 4000
_METRIC = re.compile(rb":([^\s:,;][^\r\n:,;]{0,%d}),([^\r\n;]{0,%d});" % (_MAX_NAME, _MAX_VALUE))


class MetricReader:
    """A name that is printed again has its last value."""

    def __init__(self) -> None:
        self.metrics: dict[str, Value] = {}
        self.has_overflowed = False
        self._unfinished = b""

    def feed(self, data: bytes) -> None:
        data, end = self._unfinished + data, 0
        for match in _METRIC.finditer(data, 0, data.rfind(b";") + 1):
            name, text = (group.decode(errors="replace").strip() for group in match.groups())
            if name in self.metrics or len(self.metrics) < limits.SCRIPT_METRICS:
                self.metrics[name] = _value(text)
            else:
                self.has_overflowed = True
            end = match.end()
        self._unfinished = data[max(end, len(data) - _MAX_NAME - _MAX_VALUE - 4) :]


def _value(text: str) -> Value:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
