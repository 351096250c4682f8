from dataclasses import replace

import pytest

from support import make_case, make_evidence, make_run
from torchgate.judge import decide, judge_case
from torchgate.records import Decision, Failure, KnownFailure, Status, Verdict

KNOWN = KnownFailure("upstream bug", Status.FAIL_ACCURACY, ("`gain`",), "<2.14", "2030-06-01")
FAILURE = Failure(Status.FAIL_ACCURACY, "gradient `gain` is off")


def evidence(known=KNOWN, failure=FAILURE):
    return make_evidence(case=make_case(known_failures=(known,)), failure=failure)


def test_a_known_failure_is_shown_but_neither_blocks_nor_enters_the_baseline():
    result = judge_case(evidence())
    assert (result.status, result.verdict) == (Status.FAIL_ACCURACY, Verdict.KNOWN)
    assert "upstream bug" in result.findings[0].message and not result.findings[0].blocking
    assert make_run(result).verdict is Verdict.PASS
    assert decide(evidence()) is Decision.IGNORE


@pytest.mark.parametrize(
    ("known", "failure", "reason"),
    [
        (KNOWN, replace(FAILURE, status=Status.FAIL_TO_RUN), "is not this failure"),
        (KNOWN, replace(FAILURE, cause="`output` is off"), "is not this failure"),
        (KNOWN, replace(FAILURE, others=("`output` is off",)), "not all of it"),
        (replace(KNOWN, expires="2030-05-31"), FAILURE, "expired on 2030-05-31"),
        (replace(KNOWN, torch="<2.13"), FAILURE, "only for torch <2.13"),
    ],
)
def test_anything_else_blocks_and_says_why(known, failure, reason):
    result = judge_case(evidence(known, failure))
    assert result.verdict is Verdict.FAIL
    assert reason in result.findings[0].detail


def test_one_that_starts_passing_says_so():
    result = judge_case(evidence(failure=None))
    assert result.verdict is Verdict.PASS
    assert "passes, though listed in `known_failures`" in result.findings[0].message
    assert judge_case(evidence(replace(KNOWN, torch="<2.13"), None)).findings == ()
