"""Upgrades the parsed JSON of format 1, as in `results.json` and the journal, to today's format.

Format 2 has one record for missing evidence and one for acceptances, and keeps the run's own
findings apart from its cases. The functions change their argument in place. Damaged data makes them
raise one of `DAMAGE`.
"""

from typing import Any

from ..records import Kind, Topic
from ..units import rounded_up

DAMAGE = (AttributeError, KeyError, TypeError, ValueError, OverflowError)

# Marks a spec's digest of format 1, which was made in another way and can't be worked out again.
FIRST_DIGEST = "format 1: "

Json = dict[str, Any]


def upgrade_run(run: Json) -> None:
    run["format"] = 2
    run["spec_digest"] = FIRST_DIGEST + run["spec_digest"]
    for case in run["cases"]:
        upgrade_measurement(case.get("measurement", {}))
        for finding in case["findings"]:
            _upgrade_finding(finding, case["verdict"])
    means = [case for case in run["cases"] if case["id"] == Kind.GEOMEAN_SPEEDUP]
    run["cases"] = [case for case in run["cases"] if case not in means]
    run["findings"] = [finding for case in means for finding in case["findings"]]


def upgrade_measurement(measurement: Json) -> None:
    measurement.setdefault("gaps", measurement.get("omissions", []))
    duel = measurement.get("duel") or {}
    if cause := duel.get("obstacle"):
        is_new = duel.get("is_new", False)
        duel["no_base"] = {"cause": cause, "remedy": duel.get("remedy", ""), "is_expected": is_new}
    if cause := duel.get("uncompared"):
        duel["no_results"] = {"cause": cause}
    if cause := duel.get("unscored"):
        duel["no_quality"] = {"cause": cause, "is_expected": not duel.get("failed_to_score")}


def _upgrade_finding(finding: Json, verdict: str) -> None:
    if finding["kind"] == Kind.GEOMEAN_SPEEDUP and verdict == "error":
        finding["effect"] = "missing"
    if ratio := finding.get("allowance"):
        finding["acceptance"] = {"topic": Topic.SLOWDOWN.value, "value": rounded_up(ratio)}
    if signature := finding.get("signature"):
        topic, _, value = signature.partition(":")
        finding["acceptance"] = {"topic": topic, "value": value}
