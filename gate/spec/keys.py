"""Every key of the spec, declared once."""

from dataclasses import dataclass

from yaml import MappingNode, Node, ScalarNode

from ..records import DEFAULT_TIMING_BUDGET, Check, DType, Mode, Thresholds
from . import scalars
from .containers import Key, Named, OneOrMore, Parameters, Section, Settings
from .correctness import CORRECTNESS_KEYS, OUTPUT
from .document import Document, suggest
from .scalars import Schema, choice, read_or_report

DEVICE_NAMES = ("cpu", "cuda", "xla")

# Each built-in backend, with the options that apply to it.
BACKEND_OPTIONS: dict[str, tuple[str, ...]] = {
    "eager": (),
    "inductor": ("mode",),
    "onnxruntime": ("exporter",),
    "lazy": (),
    "openxla": (),
}

THRESHOLDS = Section(
    {
        "speedup": Key(
            scalars.POSITIVE_OR_NULL,
            "Floor for eager time / candidate time. `null` lifts a floor set further up.",
        ),
        "scale": Key(scalars.POSITIVE, "Multiplies that floor.", Thresholds.scale),
        "slowdown": Key(
            scalars.FRACTION, "Allowed slowdown against the base or baseline.", Thresholds.slowdown
        ),
        "memory": Key(scalars.FRACTION, "Allowed growth of peak memory.", Thresholds.memory),
        "flops": Key(scalars.FRACTION, "Allowed growth of FLOPs. Without it, they only explain."),
        "operators": Key(scalars.FRACTION, "The same, for the operators that Dynamo captures."),
        "latency_ms": Key(scalars.POSITIVE_OR_NULL, "Budget for the candidate's latency."),
        "percentile": Key(
            scalars.PERCENTILE, "Which latency that budget is for. By default, the median."
        ),
        "memory_budget": Key(scalars.SIZE, "Budget for the candidate's peak memory."),
        "compile_seconds": Key(scalars.POSITIVE_OR_NULL, "Budget for the compile time."),
        "block_inconclusive": Key(
            scalars.BOOLEAN, "Fail a timing that ends undecided.", Thresholds.block_inconclusive
        ),
    }
)


def _use(node: ScalarNode) -> str:
    if ":" in node.value:
        return str(scalars.REFERENCE.convert(node))
    return str(choice(BACKEND_OPTIONS).convert(node))


BACKEND = Section(
    {
        "use": Key(
            scalars.Scalar(
                "a backend's name, or file.py:function",
                {"anyOf": [choice(BACKEND_OPTIONS).schema, scalars.REFERENCE.schema]},
                _use,
            ),
            "What this variant runs: a backend, or your own `convert(model, samples)`, which "
            "returns a callable. By default, the backend of the variant's name.",
        ),
        "mode": Key(
            choice(["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]),
            "For `inductor`: the mode of `torch.compile`.",
        ),
        "exporter": Key(choice(["dynamo", "torchscript"]), "For `onnxruntime`: the exporter."),
        "functional": Key(
            scalars.BOOLEAN,
            "The backend changes no input or buffer by design, like an exported graph. Those, "
            "and aliasing, are reported as not checked.",
            False,
        ),
        "outputs": Key(Named(OUTPUT), "Rules for every model's outputs. A model's own come first."),
        "thresholds": Key(THRESHOLDS, "Thresholds for this backend."),
    }
)


@dataclass(frozen=True)
class Backends:
    """A list of built-in backends, or a mapping that names variants."""

    short = OneOrMore(choice(BACKEND_OPTIONS))
    long = Named(BACKEND)
    summary = "a list of backends, or a mapping of names to settings"

    @property
    def schema(self) -> Schema:
        return {"anyOf": [self.short.schema, self.long.schema]}

    def read(self, node: Node, where: str, document: Document) -> dict[str, Settings]:
        if not isinstance(node, MappingNode):
            return {name: Settings(BACKEND.keys) for name in self.short.read(node, where, document)}
        variants: dict[str, Settings] = read_or_report(self.long, node, where, document) or {}
        for name, settings in variants.items():
            if "use" not in settings.entries and name not in BACKEND_OPTIONS:
                cause = f"`{name}` is not a backend, and has no `use` key."
                hint = suggest(name, BACKEND_OPTIONS)
                document.report(document.entries(node)[name].key, f"{where}: {cause} {hint}")
            elif use := settings.given.get("use", name):
                for option in backend_options(settings).keys() - {
                    "functional",
                    *BACKEND_OPTIONS.get(use, ()),
                }:
                    cause = f"`{option}` does not apply to `{use}`. Remove it."
                    document.report(settings.entries[option].key, f"{where}.{name}: {cause}")
        return variants


def backend_options(settings: Settings) -> dict[str, object]:
    return {
        key: value
        for key, value in settings.given.items()
        if key not in ("use", "outputs", "thresholds")
    }


DEVICE = Section(
    {
        "backends": Key(Backends(), "What to run on this device. By default, `inductor`."),
        "threads": Key(scalars.COUNT, "CPU threads, for reference and candidate alike.", 1),
        "python": Key(
            scalars.TEXT,
            "The workers' Python: a path, or a name on PATH. It needs torch, but not torchgate. "
            "By default, the one that runs torchgate.",
        ),
        "base_python": Key(scalars.TEXT, "The Python of a duel's base. By default, the same."),
        "dedicated": Key(
            scalars.BOOLEAN, "Nothing else runs on this machine, so stored latency blocks.", False
        ),
        "optional": Key(scalars.BOOLEAN, "Skip the device, visibly, where it is absent.", False),
        "thresholds": Key(THRESHOLDS, "Thresholds for this device."),
    }
)

MODEL = Section(
    {
        "factory": Key(scalars.REFERENCE, "Returns `(model, samples)`.", required=True),
        "params": Key(
            Parameters(),
            "The factory's keyword arguments. Lists multiply into cases, so a literal list is "
            "written `[[1, 3]]`.",
        ),
        "mode": Key(OneOrMore(choice(Mode)), "How the model is run.", (Mode.INFERENCE,)),
        "dtype": Key(
            OneOrMore(choice(DType)),
            "Casts the model and its floating inputs. `default` leaves them as they were made.",
            (DType.DEFAULT,),
        ),
        "devices": Key(OneOrMore(scalars.TEXT), "Which of the spec's devices. By default, all."),
        "backends": Key(OneOrMore(scalars.TEXT), "Which of their backends. By default, all."),
        "checks": Key(OneOrMore(choice(Check)), "What to check.", tuple(Check)),
        **CORRECTNESS_KEYS,
        "timeout": Key(scalars.POSITIVE, "Seconds per worker process.", 600.0),
        "timing_budget": Key(
            scalars.POSITIVE,
            "Seconds after which a duel, and likewise the speedup, gets no further processes.",
            DEFAULT_TIMING_BUDGET,
        ),
        "memory_limit": Key(
            scalars.SIZE,
            "Resident memory per worker, with its children. By default, what the machine has.",
        ),
        "skip": Key(scalars.REASON, "Skips the model, and shows why."),
        "thresholds": Key(THRESHOLDS, "Thresholds for this model."),
    }
)

SPEC = Section(
    {
        "version": Key(scalars.VERSION, "The spec's format.", required=True),
        "baseline": Key(scalars.TEXT, "The baseline CSV. Without it, only the thresholds apply."),
        "devices": Key(
            Named(DEVICE, DEVICE_NAMES),
            f"Devices by name: {', '.join(DEVICE_NAMES)}. By default, Inductor on the CPU.",
        ),
        "thresholds": Key(THRESHOLDS, "Thresholds for every case."),
        "geomean_speedup": Key(
            scalars.POSITIVE, "Floor for the geometric mean of all the cases' speedups."
        ),
        "untracked": Key(
            OneOrMore(scalars.TEXT),
            "Files or folders outside git, such as weights, that a duel's base may share.",
        ),
        "models": Key(Named(MODEL), "Models, under names of your choice.", required=True),
    }
)
