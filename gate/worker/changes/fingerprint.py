"""Settles the usual case from runs that are made anyway: nothing has changed at all."""

import traceback
from collections.abc import Callable
from dataclasses import replace

from ...catalog.workloads import TRAINING
from ...protocol import Stage
from ...records import Fingerprint, ModelCase
from ...system.files import digest
from ..model.copies import Copies, Copy
from ..model.digests import digest_of
from ..model.leaves import leaves
from ..model.snapshot import Recording, Role
from ..process.failures import headline
from .backward import observe_backward
from .runs import Runs, compared, takes_backward
from .weights import (
    checkpoint,
    generation_settings,
    input_leaves,
    loading_code,
    named_weights,
    ties,
)


def before_running(copy: Copy, copies: Copies) -> Fingerprint:
    inputs = [
        (digest_of(input_leaves(copy.model, sample)), sorted(sample.kwargs))
        for sample in copy.samples
    ]
    values = {
        path: leaf
        for name, value in named_weights(copy.model).items()
        for path, leaf in leaves(value, name)
    }
    weights = digest(
        digest_of(values),
        digest_of(copies.constants_as_built()),
        sorted(checkpoint(copy.model)),
        ties(copy.model),
        copies.modes_as_built,
        loading_code(copy.model),
    )
    return Fingerprint(weights[:16], digest(inputs)[:16], None)


def of_results(recording: Recording, copy: Copy, case: ModelCase, draws: object = None) -> str:
    """`draws` shows how far the calls moved the random generator on."""
    known: dict[int, str] = {}
    parts = []
    for snapshot in (seen := compared(recording, case, set(checkpoint(copy.model)))):
        values = snapshot.leaves
        if snapshot.role is Role.STATE:
            values = {path: values[path] for path in snapshot.labels}
        parts.append((snapshot.key, digest_of(values, known), sorted(snapshot.labels.items())))
    del seen  # only now, since `known` goes by the leaves' ids
    return digest(parts, copy.dropout, draws, generation_settings(copy.model, case))[:16]


def with_further_pass(
    found: Fingerprint,
    copies: Copies,
    case: ModelCase,
    announce: Callable[[Stage], None],
    has_backward: bool,
) -> Fingerprint:
    """Adds what the check of a backend leaves out: dropout, or else a backward pass."""
    copies.keeps_dropout = True
    try:
        copy = copies.quick_reference()
        if case.mode == TRAINING and copy.dropout:
            side = Runs.side(copy, case)
            side.first_calls = min(2, side.first_calls)  # the second shows what the first left
            recording = side.observe()
            found = replace(found, results=digest(found.results, side.generator_states))
        elif not takes_backward(copy, case):
            return found
        elif not has_backward:
            return replace(found, no_backward="its process crashed or ran out of memory")
        else:
            announce(Stage.BACKWARD)
            recording = observe_backward(copy, case)
    except Exception as error:
        traceback.print_exc(limit=-1)
        if case.mode == TRAINING:
            return replace(found, results=None)
        return replace(found, no_backward=headline(error))
    finally:
        copies.keeps_dropout = False
        announce(Stage.REFERENCE)
    return replace(found, results=digest(found.results, of_results(recording, copy, case))[:16])
