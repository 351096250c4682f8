"""The table of workloads, which are the ways to run a model. The spec calls them `mode`."""

from typing import NamedTuple


class Traits(NamedTuple):
    code: str  # its class, as `file:Class` in `worker/workloads/`
    verb: str = ""  # what it does that an exported graph can't
    series: tuple[str, ...] = ()  # the metrics that it times besides a whole iteration
    self_check: str = ""  # what it must agree with itself in, as `file:function` in `correctness/`
    runs_on_xla: bool = True


INFERENCE = "inference"
TRAINING = "training"
GENERATION = "generation"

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
