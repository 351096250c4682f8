"""Each way to run a model. Its name is a `mode` in the spec."""

from typing import NamedTuple


class Traits(NamedTuple):
    code: str  # its class, as `file:Class` in `worker/workloads/`
    verb: str = ""  # what it does that an exported graph can't


INFERENCE, TRAINING = "inference", "training"

WORKLOADS = {
    INFERENCE: Traits("base:Workload"),
    TRAINING: Traits("training:Training", "train"),
}
