"""The keys of an entry under `scripts`."""

import pytest

from torchgate.errors import InvalidFileError
from torchgate.judge.loosening import in_spec
from torchgate.spec import load_spec


def cases(project, entries):
    spec = load_spec(project.write("torchgate.yaml", f"scripts: {{{entries}}}"))
    return {case.name: case for case in spec.cases}


def test_what_an_entry_is_gated_by_follows_from_its_keys(project):
    found = cases(
        project,
        """
        tests: {command: "pytest -k 'a or b'"},
        printed: {command: python b.py, metrics: {loss: {better: lower}}},
        both: {command: python b.py, metrics: {loss: {better: lower}}, results: identical},
        timed: {command: python t.py, steps: 8, checks: performance},
        resumed: {command: [python t.py --until 4, python t.py --resume], same_as: timed}
        """,
    )
    assert found["tests"].commands == (("pytest", "-k", "a or b"),)
    assert [name for name, case in found.items() if case.compares_results] == ["tests", "both"]
    assert [name for name, case in found.items() if case.is_timed] == ["timed"]
    assert [name for name, case in found.items() if case.is_sharded] == ["tests"]
    assert (found["resumed"].steps, len(found["resumed"].commands)) == (8, 2)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ("a: {}", "needs either `command` or `script`"),
        ("a: {command: pytest, script: pytest}", "needs either `command` or `script`"),
        ("a: {command: pytest | tee log}", "`|` needs a shell"),
        ('a: {command: "pytest \'x"}', "no closing quotation"),
        ("a: {command: [python, train.py]}", "For one, write `python train.py`"),
        ("a: {command: []}", "a command, or a list of them"),
        ("a: {command: pytest, results: ignore}", "would not be compared with anything"),
        ("train: {command: a}, b: {command: b, same_as: trian}", "Did you mean `train`?"),
        ("a: {command: a, same_as: b}, b: {command: b, same_as: a}", "has a `same_as` too"),
        ("a: {command: a, steps: 8}, b: {command: b, same_as: a, steps: 4}", "the `steps` of `a`"),
    ],
)
def test_keys_that_do_not_fit_together_are_refused_with_the_cause(project, entries, cause):
    with pytest.raises(InvalidFileError) as refusal:
        cases(project, entries)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("now", "is_looser"),
    [
        ("command: python t.py, steps: 4", True),
        ("command: python u.py, steps: 8", True),
        ("command: python t.py, steps: 8, checks: performance", True),
        ("command: python t.py, steps: 9", False),
        ("command: python t.py, steps: 8, checks: [correctness, performance]", False),
    ],
)
def test_fewer_steps_or_checks_or_another_command_weaken_the_gate(project, now, is_looser):
    before = cases(project, "a: {command: python t.py, steps: 8}")["a"]
    assert bool(list(in_spec(before, cases(project, f"a: {{{now}}}")["a"]))) == is_looser
