"""Declares each key of a spec once, for its parsing, default, JSON Schema and reference entry.

sections.py     the top level, a device, a model and a script
backends.py     a device's backends
correctness.py  a model's correctness check
scripts.py      a script's command and metrics
thresholds.py   the keys under `thresholds`
"""

from .sections import DEVICE, MODEL, SCRIPT, SPEC
from .thresholds import COVERAGE, SPEC_THRESHOLDS

__all__ = ["COVERAGE", "DEVICE", "MODEL", "SCRIPT", "SPEC", "SPEC_THRESHOLDS"]
