"""Groups the parts whose results differ by the function in which that starts."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ...protocol.watching import NO_TEST, Answer, Function
from ...records import Divergence, Results
from ...repo.reach import Reach
from .events import Observed


def divergences(answers: Iterable[Answer], own: Observed, reach: Reach) -> tuple[Divergence, ...]:
    """Returns one for each cause, with the cause that moves the most tests first."""
    blocking = [one for one in answers if one.results in (Results.CHANGED, Results.LESS_PRECISE)]
    blamed = Counter(answer.culprit for answer in blocking)
    groups: dict[Function | None, list[Answer]] = defaultdict(list)
    for answer in blocking:
        reached = reach.functions_in(own.lines[own.test_of[answer.part]])
        groups[_culprit(answer, reached, blamed, has_doubt=reach.has_doubt)].append(answer)
    found = [_divergence(culprit, group, own, reach) for culprit, group in groups.items()]
    return tuple(sorted(found, key=lambda divergence: -len(divergence.tests)))


def _culprit(
    answer: Answer, reached: list[Function], blamed: Counter[Function | None], *, has_doubt: bool
) -> Function | None:
    """Where the traces name none, takes an edited function that the test ran, if one stands out."""
    if answer.culprit and (has_doubt or len(reached) != 1):
        return answer.culprit
    if len(reached) == 1:
        return reached[0]
    return max(filter(blamed.__getitem__, reached), key=blamed.__getitem__, default=None)


def _divergence(
    culprit: Function | None, answers: list[Answer], own: Observed, reach: Reach
) -> Divergence:
    worst = max(answers, key=lambda answer: (answer.results is Results.CHANGED, answer.size or 0))
    assert worst.results
    tests = list(dict.fromkeys(own.test_of[answer.part] for answer in (worst, *answers)))
    lines = {line for test in (NO_TEST, *tests) for line in own.lines[test]}
    has_unseen_code = bool(own.compiling.intersection([NO_TEST, *tests]))
    return Divergence(
        worst.results,
        function=culprit.name if culprit else "",
        file=culprit.file if culprit else "",
        line=culprit.edited if culprit else 0,
        detail=worst.difference,
        size=worst.size,
        allowed=worst.allowed,
        tests=tuple(test for test in tests if test != NO_TEST),
        edits=reach.digests(None if has_unseen_code else lines),
    )
