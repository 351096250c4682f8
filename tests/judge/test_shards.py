"""Splitting a run between machines, and telling whether the shards make it whole."""

from dataclasses import replace

from support import make_run
from torchgate.judge.shards import longest, reconcile, split, with_guesses
from torchgate.records import Invocation, Shard, Verdict


def shard(index, **changes):
    return make_run(invocation=Invocation("spec", "out", shard=Shard(index, 3)), **changes)


def test_the_longest_cases_are_spread_first():
    durations = with_guesses({"a": 1, "b": 9, "c": None, "d": 4, "skipped": 0})
    assert durations["c"] == 4 and with_guesses({"a": None}) == {"a": 60}
    assert split(durations, 2) == [["b", "skipped"], ["c", "d", "a"]]
    assert longest(durations, 3) == 9


def test_a_whole_set_has_no_gap_and_an_empty_shard_passes():
    runs = [(str(index), shard(index)) for index in (1, 2, 3)]
    assert reconcile(runs) == (dict(runs), []) and runs[0][1].verdict is Verdict.PASS


def test_a_foreign_a_repeated_and_a_missing_shard_are_each_named():
    runs = [("x", replace(shard(2), commit="other")), ("a", shard(1)), ("b", shard(1))]
    members, gaps = reconcile([*runs, ("c", shard(3))])
    assert list(members) == ["a", "c"]
    assert list(map(str, gaps)) == [
        "`x` is a foreign shard: it has another commit than the others.",
        "Shard 1/3 is repeated, in `a` and `b`.",
        "Missing of 3 shards: 2. See the logs of their jobs.",
    ]
