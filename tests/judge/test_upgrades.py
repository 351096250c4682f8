"""How a finding names what differs between the two sides' environments."""

from support import make_duel, make_evidence, make_run
from torchgate.judge import judge_case
from torchgate.records import Results, ResultsChange, Upgrade, Verdict
from torchgate.report.shell import steps_to_look

UPGRADE = Upgrade("transformers", "5.2.0", "5.3.0")
CHANGED = ResultsChange(Results.CHANGED, difference="`out`", size=0.03, culprit="`attention`")


def judge(*arguments, upgrades=(UPGRADE,), **duel):
    return judge_case(make_evidence(duel=make_duel(*arguments, upgrades=upgrades, **duel)))


def test_an_upgrade_is_only_blamed_if_the_change_holds_nothing_else():
    [alone] = judge(results=CHANGED).blocking
    assert alone.message == "transformers 5.2.0 → 5.3.0 changed results by 3%, first in `attention`"
    [mixed] = judge(results=CHANGED, has_other_edits=True).blocking
    assert mixed.message.startswith("results changed by 3%") and str(UPGRADE) in mixed.message


def test_bisect_is_offered_where_there_are_several_suspects():
    def steps(**duel):
        result = judge(results=CHANGED, commit="abc", **duel)
        return " ".join(steps_to_look(make_run(result), result, result.blocking))

    assert "torchgate bisect ranker/" in steps(has_other_edits=True) and "bisect" not in steps()


def test_a_slowdown_names_the_first_few_upgrades_and_lists_all():
    upgrades = tuple(Upgrade(name, "1", "2") for name in "abcde")
    [slower] = judge([1.5] * 4, upgrades=upgrades).blocking
    assert slower.message.startswith("a 1 → 2, b 1 → 2, c 1 → 2 or 2 other packages: 1.500x")
    assert "e 1 → 2" in slower.detail


def test_a_pass_says_which_upgrade_it_saw():
    result = judge()
    assert result.verdict is Verdict.PASS
    assert any(str(UPGRADE) in finding.message for finding in result.findings)
