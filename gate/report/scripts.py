"""Words how much of a script was compared: "`tests`, 240 tests" or "`train`, 8 steps"."""

from collections.abc import Iterable

from ..records import CaseResult
from ..units import count


def is_script(result: CaseResult) -> bool:
    return result.backend == "script"


def noun_for(results: Iterable[CaseResult]) -> str:
    """Returns what to call their subjects. A mix of both kinds counts as models."""
    return "script" if all(map(is_script, results)) else "model"


def is_compared(result: CaseResult) -> bool:
    """Tells whether a script's results were to be compared, with the base's or another entry's."""
    script = result.measurement.script
    return script is not None and bool(result.measurement.duel or script.same_as)


def what_was_compared(result: CaseResult) -> str:
    script = result.measurement.script
    assert script
    if script.steps:
        subject = f"{count(script.steps, 'step')} of `{result.name}`"
        return f"{subject}, against `{script.same_as}`" if script.same_as else subject
    tests = script.tests
    if not tests or not script.answer:
        return f"`{result.name}`"
    subject = f"{count(tests.compared, 'test')} compared"
    unreached = tests.unreached
    if not tests.compared:  # so the base ran none, and the answer follows from the code alone
        subject, unreached = f"{count(unreached, 'test')} ran the same code as on the base", 0
    others = {
        "out of the change's reach": unreached,
        "not compared": len(tests.edited) + len(tests.unwatched) + tests.without_results,
        "set aside": len(tests.unstable),
    }
    counts = [f"{number} {label}" for label, number in others.items() if number]
    return f"{subject} ({', '.join(counts)})" if counts else subject
