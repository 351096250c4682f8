"""Finds `:name,value;` in a script's output, of which it holds only a little at a time."""

import re
from contextlib import suppress

from ... import limits

Value = int | float | str

# A choice: far longer than any real metric, yet they bound what is held between two reads.
_MAX_NAME_BYTES = 200  # after its first one
_MAX_VALUE_BYTES = 4000
_MAX_METRIC_BYTES = len(":n,;") + _MAX_NAME_BYTES + _MAX_VALUE_BYTES
_METRIC = re.compile(
    rb":([^\s:,;][^\r\n:,;]{0,%d}),([^\r\n;]{0,%d});" % (_MAX_NAME_BYTES, _MAX_VALUE_BYTES)
)


class MetricReader:
    """Collects metrics from pieces of output. A name that is printed again has its last value."""

    def __init__(self) -> None:
        self.metrics: dict[str, Value] = {}
        self.has_overflowed = False  # there were more names than the limit allows
        self._unfinished = b""  # may be the start of a metric

    def feed(self, data: bytes) -> None:
        data = self._unfinished + data
        consumed = 0
        after_last_semicolon = data.rfind(b";") + 1
        for match in _METRIC.finditer(data, 0, after_last_semicolon):
            name = match[1].decode(errors="replace").strip()
            text = match[2].decode(errors="replace").strip()
            if name in self.metrics or len(self.metrics) < limits.SCRIPT_METRICS:
                self.metrics[name] = _parse_value(text)
            else:
                self.has_overflowed = True
            consumed = match.end()
        self._unfinished = data[consumed:][-_MAX_METRIC_BYTES:]


def _parse_value(text: str) -> Value:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
