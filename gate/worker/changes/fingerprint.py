"""Digests what eager is given and what it does, mostly from runs that are made anyway.

If this tree's fingerprint equals the base's, nothing has changed and no comparison has to run.
"""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import CodeType

import torch
from torch import nn

from ...catalog.workloads import TRAINING
from ...protocol import Stage
from ...records import Fingerprint, ModelCase
from ...system.files import digest
from ..model.copies import Copies, Copy, Model
from ..model.digests import digest_of
from ..model.leaves import leaves
from ..model.snapshot import Recording, Role
from ..process.failures import headline
from . import backward
from .runs import compared_part, recording_workload
from .weights import checkpoint, generation_settings, input_leaves, named_weights, tied_keys

_DIGEST_LENGTH = 16  # hex digits. A choice: 64 bits rule out chance, and keep the results short
_TRAINING_STEPS = 2  # the fewest in which one step shows what another left behind
_TORCH_FOLDER = f"{Path(torch.__file__).parent}/"


def before_running(copy: Copy, copies: Copies) -> Fingerprint:
    """Returns the digests of a fresh copy's weights and inputs, with none of results yet."""
    inputs = [
        (digest_of(input_leaves(copy.model, sample)), sorted(sample.kwargs))
        for sample in copy.samples
    ]
    weight_leaves: dict[str, object] = {}
    for name, value in named_weights(copy.model).items():
        weight_leaves.update(leaves(value, name))
    weights = _short_digest(
        digest_of(weight_leaves),
        digest_of(copies.constants_as_built()),
        sorted(checkpoint(copy.model)),
        tied_keys(copy.model),
        copies.modes_as_built,
        _loading_code(copy.model),
    )
    return Fingerprint(weights=weights, inputs=_short_digest(inputs), results=None)


def of_results(recording: Recording, copy: Copy, case: ModelCase, draws: object = None) -> str:
    """Returns the digest of a run. `draws` shows how far its calls moved the random generator."""
    # `checksums` goes by the leaves' ids, so `compared` has to keep them all alive.
    compared = compared_part(recording, case, set(checkpoint(copy.model)))
    checksums: dict[int, str] = {}
    parts = []
    for snapshot in compared:
        values = snapshot.leaves
        if snapshot.role is Role.STATE:  # only what a call wrote, which has a label
            values = {path: values[path] for path in snapshot.labels}
        parts.append((snapshot.key, digest_of(values, checksums), sorted(snapshot.labels.items())))
    return _short_digest(parts, copy.dropout, draws, generation_settings(copy.model, case))


def with_further_pass(
    found: Fingerprint,
    copies: Copies,
    case: ModelCase,
    announce: Callable[[Stage], None],
    *,
    has_backward: bool,
) -> Fingerprint:
    """Adds what the check of a backend leaves out: training with dropout, or a backward pass.

    `has_backward` is false if that pass has already crashed a process.
    """
    results = found.results
    copies.keeps_dropout = True
    try:
        copy = copies.quick_reference()
        if case.mode == TRAINING and copy.dropout:
            side = recording_workload(copy, case)
            side.first_calls = min(_TRAINING_STEPS, side.first_calls)
            recording = side.observe()
            results = digest(results, side.generator_states)
        elif not backward.takes_backward(copy, case):
            return found
        elif not has_backward:
            return replace(found, no_backward=backward.CRASHED)
        else:
            announce(Stage.BACKWARD)
            recording = backward.observe_backward(copy, case)
    except Exception as error:
        traceback.print_exc(limit=-1)
        if case.mode == TRAINING:
            return replace(found, results=None)  # which leaves it to the full comparison
        return replace(found, no_backward=headline(error))
    finally:
        copies.keeps_dropout = False
        announce(Stage.REFERENCE)
    return replace(found, results=_short_digest(results, of_results(recording, copy, case)))


def _short_digest(*parts: object) -> str:
    return digest(*parts)[:_DIGEST_LENGTH]


def _loading_code(model: Model) -> list[str]:
    """Returns, as text, the code outside torch that a checkpoint passes through as it loads."""
    if not isinstance(model, nn.Module):
        return []
    functions = []
    for module in model.modules():
        hooks = (
            *module._load_state_dict_pre_hooks.values(),
            *module._load_state_dict_post_hooks.values(),
        )
        functions += [getattr(hook, "hook", hook) for hook in hooks]  # torch wraps some
        functions += [type(module)._load_from_state_dict, type(module).load_state_dict]
    codes = {getattr(function, "__code__", None) for function in functions}
    own_codes = [code for code in codes if code and not code.co_filename.startswith(_TORCH_FOLDER)]
    return sorted(_code_as_text(code) for code in own_codes)


def _code_as_text(code: CodeType) -> str:
    # Nested code is left out, since its `repr` holds an address.
    constants = [value for value in code.co_consts if not inspect.iscode(value)]
    return f"{code.co_code!r} {code.co_names} {constants}"
