"""The closed sets of words, such as statuses and verdicts, as they appear in files and reports."""

from enum import Enum


class Word(str, Enum):
    """A member of a closed set, which prints as its value."""

    def __str__(self) -> str:
        return str(self.value)


class DType(Word):
    DEFAULT = "default"
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"


class Check(Word):
    CORRECTNESS = "correctness"
    PERFORMANCE = "performance"


class Status(Word):
    """What happened, in the words of PyTorch's benchmarks where they have one."""

    PASS = "pass"
    SKIPPED = "pass_due_to_skip"
    FAIL_ACCURACY = "fail_accuracy"
    FAIL_TO_RUN = "fail_to_run"
    EAGER_FAIL_TO_RUN = "eager_fail_to_run"
    MODEL_FAIL_TO_LOAD = "model_fail_to_load"
    EAGER_TWO_RUNS_DIFFER = "eager_two_runs_differ"
    OOM = "OOM"
    TIMEOUT = "timeout"
    NOT_COMPILED = "not_compiled"
    UNAVAILABLE = "unavailable"
    REMOVED = "removed"  # in the baseline, but no longer in the spec
    NOT_RUN = "not_run"  # the run was interrupted first
    UNCHANGED = "unchanged"  # provably as on the base, so it was not run


class Verdict(Word):
    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"
    SKIPPED = "skipped"
    KNOWN = "known"
    INCONCLUSIVE = "inconclusive"


class Kind(Word):
    """What a finding is about."""

    STATUS = "status"
    ACCURACY = "accuracy"
    MEASUREMENT = "measurement"
    SPEEDUP = "speedup"
    BASELINE_SPEEDUP = "baseline_speedup"
    GRAPH_BREAKS = "graph_breaks"
    RECOMPILES = "recompiles"
    FALLBACKS = "fallbacks"
    FLOPS = "flops"
    OPERATORS = "operators"
    MEMORY = "memory"
    MEMORY_BUDGET = "memory_budget"
    DUEL = "duel"
    LATENCY = "latency"
    LATENCY_BUDGET = "latency_budget"
    COMPILE_TIME = "compile_time"
    METRIC = "metric"
    GEOMEAN_SPEEDUP = "geomean_speedup"
    STORED_OUTPUTS = "stored_outputs"
    KNOWN_FAILURE = "known_failure"
    WARNING = "warning"
    NEW = "new"
    ORPHAN = "orphan"
    LOOSENED = "loosened"
    EVIDENCE = "evidence"
    RESULTS = "results"
    TESTS = "tests"
    CONTRACT = "contract"
    QUALITY = "quality"
    LOAD_TIME = "load_time"
    MEMORY_GROWTH = "memory_growth"
    COVERAGE = "coverage"
    UPGRADE = "upgrade"


class Change(Word):
    """A duel's answer."""

    FASTER = "faster"
    UNCHANGED = "unchanged"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"


class Results(Word):
    """How a case's results compare with the base's, from the best to the worst."""

    IDENTICAL = "identical"
    ROUNDING = "rounding only"
    OTHER_WEIGHTS = "other random weights"
    LESS_PRECISE = "less precise"
    CHANGED = "changed"


class Demand(Word):
    """What a model's results must be, against the base's."""

    IDENTICAL = "identical"
    EQUIVALENT = "equivalent"
    QUALITY = "quality"
    IGNORE = "ignore"


class FailOn(Word):
    """What a run can be told to treat as a failure."""

    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    LOOSENED = "loosened"


class Sampling(Word):
    """What a case can need more of after its first process."""

    DUEL = "duel"
    SPEEDUP = "speedup"
    BOTH = "both"  # a duel's pair and a speedup, in the same rounds
    SCRIPT_RUN = "script run"
    FRESH_START = "fresh start"  # of the processes that samples are forked from
    COMPILE_TIME = "compile_time"
    LOAD_TIME = "load_time"
    QUALITY = "quality"
    QUALITY_WITH_BASE = "quality with the base"


class Effect(Word):
    """What a finding does to its case."""

    BLOCKS = "blocks"
    MISSING = "missing"  # something was asked for, but not done
    UNDECIDED = "undecided"
    IMPROVES = "improves"
    INFORMS = "informs"


class Topic(Word):
    """What an acceptance is about."""

    SLOWDOWN = "slowdown"  # its value is the allowed ratio to the base's time
    LOAD_TIME = "load"  # the ratio to the base's load time
    QUALITY = "quality"  # the allowed loss of score
    RESULTS = "results"  # the signature of the new results
    UNCOMPARED = "uncompared"  # what could not be compared with the base
    FIGURE = "figure"  # one of the baseline's figures and its new value, as `name=value`


class Decision(Word):
    """What `accept` does with a case."""

    ADD = "added"
    UPDATE = "updated"
    REMOVE = "removed"
    KEEP = "unchanged"
    IGNORE = "skipped"
    REFUSE = "not accepted"
