"""Turns measurements, the baseline and thresholds into findings and verdicts, in pure functions.

`evidence` gathers all that one case is judged on, and `estimates` boils its samples down. `cases`
applies the `rules/` to it, and `sampling` says what more to measure first. `suite` concludes the
whole run, `shards` splits and joins it, and `loosening/` finds the edits that weaken the gate.
`coverage` judges how much of the change ran, and `steps/` compares two training runs.
"""

from .cases import decide, judge_case, judge_orphan, worst_first
from .evidence import Evidence, ModelEvidence, ScriptEvidence, evidence_for
from .sampling import next_sampling

__all__ = [
    "Evidence",
    "ModelEvidence",
    "ScriptEvidence",
    "decide",
    "evidence_for",
    "judge_case",
    "judge_orphan",
    "next_sampling",
    "worst_first",
]
