"""Which edit each difference from the base is traced to."""

from dataclasses import replace

from support import make_case, make_duel, make_evidence
from torchgate.judge import judge_case
from torchgate.records import Cause, Results, ResultsChange
from torchgate.repo.base import check_out
from torchgate.repo.causes import with_causes
from torchgate.store.project import Project

LAYERS = """
    class Block:
        def __init__(self):
            self.scale = 1

        def forward(self, x):
            return x * self.scale

    def normalise(x):
        return x / 2

    def unused(x):
        return x + 3
"""
IN_BLOCK, IN_NORMALISE = (1, 2, 3, 5, 6), (8, 9)


def result(name, culprit, lines, ratio=1.0, **measured):
    change = ResultsChange(Results.CHANGED, breaches=("a key is gone",), culprit=culprit)
    change = replace(change, difference="it is off")
    duel = make_duel([ratio] * 4, results=change)
    ran = {"lib/layers.py": lines}
    return judge_case(make_evidence(case=make_case(name), duel=duel, ran=ran, **measured))


def test_the_edit_that_ran_nearest_to_the_culprit_is_the_cause(project):
    project.write("lib/layers.py", LAYERS)
    project.write("lib/torchgate.yaml", "models: {m: {factory: a:b}}")
    project.commit()
    for old, new in (("= 1", "= 5"), ("/ 2", "/ 4"), ("+ 3", "+ 6")):
        project.edit("lib/layers.py", old, new)
    weights = project.write("weights.txt", "new")
    results = [
        result("both", "`block` (layers.py:5)", IN_BLOCK + IN_NORMALISE),
        result("slower", "`head` (other.py:40)", IN_NORMALISE, ratio=1.5),
        result("undecidable", "", IN_BLOCK + IN_NORMALISE),
        result("data", "", (), reads=(str(weights),)),
        result("library", "`norm` (timm/norm.py:7)", ()),
    ]
    with check_out("HEAD", Project.load(project.folder / "lib/torchgate.yaml"), []) as bases:
        traced = with_causes(results, bases.usual)
    assert [{finding.cause for finding in case.blocking} for case in traced] == [
        {Cause("Block", "lib/layers.py", 3)},
        {Cause("normalise", "lib/layers.py", 9)},
        {Cause("Block, normalise", "lib/layers.py", 3)},
        {Cause("weights.txt", "weights.txt")},
        {Cause("timm/norm.py:7")},
    ]
    assert len(traced[1].blocking) == 3
    assert "`Block.__init__` (lib/layers.py:3)" in traced[0].blocking[0].detail
