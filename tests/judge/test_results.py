"""What a comparison of results with the base's comes to, and what accepting it covers."""

from dataclasses import replace

import pytest

from support import make_case, make_duel, make_evidence, make_row
from torchgate.judge import decide, judge_case
from torchgate.judge.signatures import covers, signature_of
from torchgate.records import (
    Decision,
    Demand,
    Effect,
    Failure,
    Kind,
    Results,
    ResultsChange,
    Signature,
    Status,
    StoredOutputs,
    Verdict,
)

SIGNATURE = Signature("exact", "given", (1.0, 2.0), tensors=4, resolution=1e-7, error=1e-3)
CHANGED = ResultsChange(
    Results.CHANGED, difference="it is off", size=0.5, culprit="`a`", signature=SIGNATURE
)
ROUNDED = ResultsChange(Results.ROUNDING, is_bitwise=False, difference="a bit", culprit="`a`")


def judge(change, rows=None, **settings):
    duel = make_duel(results=change)
    return judge_case(make_evidence(rows, case=make_case(**settings), duel=duel))


@pytest.mark.parametrize(
    ("edit", "message", "detail"),
    [
        ({}, "results changed by 50%, first in `a`", "it is off"),
        ({"size": 0.0123, "culprit": ""}, "results changed by 1.2%", "it is off"),
        ({"size": 31.0}, "results changed by 31 times their size, first in `a`", "it is off"),
        (
            {"size": None, "caveat": "Coarse."},
            "results changed, first in `a`",
            "it is off\nCoarse.",
        ),
        ({"causes": ("x", "y")}, "results changed by 50%, as x", "Also, y.\nit is off"),
        (
            {"answer": Results.LESS_PRECISE, "size": 12.0},
            "less precise: its error against float64 is 12 times the base's, first in `a`",
            "it is off",
        ),
    ],
)
def test_a_change_says_how_large_it_is_and_where_it_starts(edit, message, detail):
    [finding] = judge(replace(CHANGED, **edit)).findings
    assert (finding.effect, finding.message, finding.detail) == (Effect.BLOCKS, message, detail)


def test_a_breach_that_is_the_whole_difference_is_told_once():
    def kinds(change, **settings):
        return [finding.kind for finding in judge(change, **settings).blocking]

    breached = replace(CHANGED, breaches=("its form changed",))
    only_breached = replace(breached, difference="")
    assert kinds(breached) == kinds(replace(only_breached, causes=("x",)))
    assert kinds(breached) == [Kind.CONTRACT, Kind.RESULTS]
    assert kinds(only_breached) == kinds(breached, results=Demand.IGNORE) == [Kind.CONTRACT]
    [finding] = judge(only_breached, contract=False).blocking
    assert (finding.kind, finding.detail) == (Kind.RESULTS, "its form changed")


def test_rounding_passes_unless_the_same_bits_are_asked_for():
    assert (judge(ROUNDED).findings, judge(ROUNDED).results) == ((), Results.ROUNDING)
    assert judge(ROUNDED, results=Demand.IDENTICAL).verdict is Verdict.FAIL
    assert judge(ResultsChange(Results.IDENTICAL), results=Demand.IDENTICAL).findings == ()
    assert judge(CHANGED, results=Demand.IGNORE).results is None


def test_a_pass_says_what_it_could_not_see():
    result = judge(replace(ROUNDED, caveat="Coarse.", no_backward="it raised"))
    assert result.verdict is Verdict.PASS
    assert [finding.message for finding in result.findings] == [
        "results: rounding only. Coarse.",
        "its gradients were not compared, as no backward pass ran: it raised",
    ]


def test_accepting_covers_that_change_and_no_other():
    [finding] = judge(CHANGED, [make_row()]).findings
    rows = [replace(make_row(), acceptances=(replace(finding.acceptance, mark="m"),))]
    [accepted] = judge(CHANGED, rows).findings
    assert (accepted.effect, accepted.message) == (Effect.INFORMS, f"accepted: {finding.message}")
    other = replace(CHANGED, signature=replace(SIGNATURE, numbers=(1.0, 2.1)))
    [refused] = judge(other, rows).blocking
    assert refused.message.endswith("This is not the change that was accepted")


def test_it_can_be_accepted_without_a_baseline():
    [finding] = judge(CHANGED).findings
    assert finding.acceptable and finding.acceptance.topic == "results"


@pytest.mark.parametrize(
    ("edit", "is_covered"),
    [
        ({"numbers": (1.0, 2 + 1.5e-7)}, True),
        ({"numbers": (1.0, 2 + 3e-7)}, False),
        ({"numbers": (1.0, 2 + 1.5e-5), "given": "other weights"}, True),
        ({"numbers": (1.0, 2 + 3e-5), "given": "other weights"}, False),
        ({"numbers": (1.0,)}, False),
        ({"exact": "other labels"}, False),
        ({"error": 3e-3}, True),
        ({"error": 5e-3}, False),
        ({"module_error": 5e-5}, True),
        ({"module_error": 5e-4}, False),
    ],
)
def test_a_signature_allows_for_rounding_and_no_more(edit, is_covered):
    later = replace(CHANGED, signature=replace(SIGNATURE, **edit))
    assert covers(signature_of(CHANGED), later) is is_covered


@pytest.mark.parametrize(
    ("edit", "is_covered"),
    [
        ({"sketch": (1 + 5e-7,), "size": 15.0}, True),
        ({"sketch": (1 + 5e-5,)}, False),
        ({"sketch": (1 + 5e-5,), "given": "other weights"}, True),
        ({"size": 25.0}, False),
        ({"size": 25.0, "answer": Results.CHANGED}, True),
        ({"breaches": ("new",)}, False),
        ({"breaches": ("unknown then",), "sketched_breaches": 0}, True),
    ],
)
def test_so_does_one_in_the_first_form(edit, is_covered):
    first = ResultsChange(
        Results.LESS_PRECISE, size=10.0, sketch=(1.0,), resolution=1e-6, given="g"
    )
    assert covers(signature_of(first), replace(first, **edit)) is is_covered


@pytest.mark.parametrize(
    ("stored", "verdict", "decision"),
    [
        (StoredOutputs(True), Verdict.PASS, Decision.KEEP),
        (StoredOutputs(True, has_other_weights=True), Verdict.PASS, Decision.UPDATE),
        (StoredOutputs(True, Failure(Status.FAIL_ACCURACY, "off")), Verdict.FAIL, Decision.UPDATE),
        (StoredOutputs(False), Verdict.ERROR, Decision.UPDATE),
    ],
)
def test_stored_outputs_block_or_are_missing_until_they_are_accepted(stored, verdict, decision):
    evidence = make_evidence([make_row()], stored_outputs=stored)
    assert (judge_case(evidence).verdict, decide(evidence)) == (verdict, decision)


def test_changed_stored_outputs_get_no_credit_for_being_faster():
    def improvements(stored):
        evidence = make_evidence([make_row()], speedups=[3.0] * 4, stored_outputs=stored)
        return len(judge_case(evidence).having(Effect.IMPROVES))

    changed = StoredOutputs(True, Failure(Status.FAIL_ACCURACY, "off"))
    assert (improvements(StoredOutputs(True)), improvements(changed)) == (1, 0)
