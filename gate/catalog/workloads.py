"""Each way to run a model. Its name is a `mode` in the spec."""

from typing import NamedTuple


class Traits(NamedTuple):
    code: str  # its class, as `file:Class` in `worker/workloads/`
    verb: str = ""  # what it does that an exported graph can't
    series: tuple[str, ...] = ()  # the metrics that it times besides a whole iteration
    self_check: str = ""  # what it must agree with itself in, as `file:function` in `correctness/`
    runs_on_xla: bool = True


INFERENCE, TRAINING, GENERATION = "inference", "training", "generation"

WORKLOADS = {
    INFERENCE: Traits("base:Workload"),
    TRAINING: Traits("training:Training", "train"),
    GENERATION: Traits(
        "generation:Generation",
        "generate",
        ("first_token_ms", "per_token_ms"),
        "decoding:check",
        runs_on_xla=False,
    ),
}
