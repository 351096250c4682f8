"""Whole checks in this process."""

import functools

import torch

from support import make_case
from torchgate.worker.backends.base import Candidate
from torchgate.worker.backends.converted import Converted
from torchgate.worker.devices import Hardware
from torchgate.worker.tasks.trial import Trial


def run_trial(factory, convert=None, has_base=False, **settings):
    """Without `convert`, on the `eager` backend."""
    case = make_case(**settings)
    trial = Trial(case, checked=True, announce=lambda stage: None, fingerprinted=has_base)
    kind = functools.partial(Converted, converter=lambda m, _: convert(m)) if convert else Candidate
    try:
        with torch._inductor.config.patch(fallback_random=False):
            trial.run_reference(factory, Hardware(trial.case.device))
            trial.run_candidate(functools.partial(kind, folder=None))
            trial.check()
    except Exception as error:
        trial.record_error(error)
    return trial
