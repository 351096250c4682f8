from torchgate.judge.rules.script_results import about
from torchgate.records import Divergence, Results, ScriptResults


def findings(accepted, *causes):
    divergences = tuple(Divergence(Results.CHANGED, edits=edits) for edits in causes)
    return list(about(ScriptResults(divergences=divergences), accepted))


def test_an_acceptance_covers_its_own_edits_and_says_when_a_further_one_ends_it():
    [first] = findings([], ("a", "b"))
    accepted = [first.acceptance]

    covered, other = findings(accepted, ("a", "b"), ("a", "c"))
    assert not covered.blocking and other.blocking and other.remedy == first.remedy

    [edited] = findings(accepted, ("a", "c"))
    assert edited.blocking and "edited after a difference was accepted" in edited.remedy
