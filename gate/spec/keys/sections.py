"""Declares the spec's main sections: a device, a model, a script and the top level.

Each `Key` has a kind of value, its description in the reference, and perhaps a default.
"""

from ...catalog.backends import DEVICES
from ...catalog.workloads import INFERENCE, WORKLOADS
from ...records import DEFAULT_TIMEOUT, DEFAULT_TIMING_BUDGET, Check, DType
from ..syntax import scalars
from ..syntax.containers import Key, Named, OneOrMore, Parameters, Section
from ..syntax.scalars import choice
from .backends import Backends
from .correctness import CORRECTNESS_KEYS
from .scripts import SCRIPT_KEYS
from .thresholds import SPEC_THRESHOLDS, THRESHOLDS

_NUMBERED_CARD = "cuda:(0|[1-9][0-9]?)"  # cuda:0 to cuda:99
_SHARED_WITH_MODELS = ("timing_budget", "memory_limit", "tags", "skip")

DEVICE = Section(
    {
        "backends": Key(Backends(), "What to run here. By default `inductor`, or for XLA `lazy`."),
        "threads": Key(scalars.COUNT, "CPU threads, for reference and candidate alike.", 1),
        "python": Key(
            scalars.TEXT,
            "The workers' Python: a path, or a name on PATH. It needs torch, but not torchgate. "
            "By default, the one that runs torchgate.",
        ),
        "base_python": Key(
            scalars.TEXT, "The Python of a duel's base. By default, what its commit asks for."
        ),
        "base_device": Key(
            choice(["cpu"]), "Run the reference there, not on this device. XLA always does."
        ),
        "pjrt_device": Key(
            scalars.TEXT,
            "For `xla`: the kind that must run, such as `TPU`. By default, `PJRT_DEVICE`.",
        ),
        "tf32": Key(scalars.BOOLEAN, "For `cuda`: allow TF32, on both sides.", False),
        "dedicated": Key(
            scalars.BOOLEAN, "Nothing else runs on this machine, so stored latency blocks.", False
        ),
        "optional": Key(scalars.BOOLEAN, "Skip the device, visibly, where it is absent.", False),
        "thresholds": Key(THRESHOLDS, "Thresholds for this device."),
    }
)

MODEL = Section(
    {
        "factory": Key(scalars.REFERENCE, "Returns `(model, samples)`. Or one of the next two."),
        "transformers": Key(scalars.TEXT, "A Hugging Face model's id or folder."),
        "timm": Key(scalars.TEXT, "A timm model's name."),
        "pretrained": Key(
            scalars.BOOLEAN, "With those: `false` for random weights, and fewer layers.", True
        ),
        "revision": Key(scalars.TEXT, "With `transformers`: the commit, tag or branch to load."),
        "params": Key(
            Parameters(),
            "The factory's keyword arguments. Lists multiply into cases, so a literal list is "
            "written `[[1, 3]]`.",
        ),
        "mode": Key(OneOrMore(choice(WORKLOADS)), "How the model is run.", (INFERENCE,)),
        "dtype": Key(
            OneOrMore(choice(DType)),
            "Casts the model and its floating inputs. `default` leaves them as they were made.",
            (DType.DEFAULT,),
        ),
        "devices": Key(OneOrMore(scalars.TEXT), "Which of the spec's devices. By default, all."),
        "backends": Key(OneOrMore(scalars.TEXT), "Which of their backends. By default, all."),
        "checks": Key(OneOrMore(choice(Check)), "What to check.", tuple(Check)),
        "onnx_file": Key(
            scalars.file(".onnx"), "Your own export, which `onnxruntime` runs in place of ours."
        ),
        **CORRECTNESS_KEYS,
        "timeout": Key(scalars.POSITIVE, "Seconds per worker process.", DEFAULT_TIMEOUT),
        "timing_budget": Key(
            scalars.POSITIVE,
            "Seconds after which a duel, and likewise the speedup, gets no further processes. "
            "It bounds the search for a fault's stage too.",
            DEFAULT_TIMING_BUDGET,
        ),
        "memory_limit": Key(
            scalars.SIZE,
            "Resident memory per worker, with its children. By default, what the machine has.",
        ),
        "tags": Key(OneOrMore(scalars.TEXT), "Names by which `--tag` selects it."),
        "skip": Key(scalars.REASON, "Skips the model, and shows why."),
        "thresholds": Key(THRESHOLDS, "Thresholds for this model."),
    }
)

SCRIPT = Section(
    {
        **SCRIPT_KEYS,
        "params": Key(
            Parameters(are_options=True),
            "Added as `--name value`. Lists multiply into cases. `null` is a flag.",
        ),
        "devices": Key(
            OneOrMore(scalars.TEXT), "Whose Python and threads it gets. By default, the first's."
        ),
        **{name: MODEL.keys[name] for name in _SHARED_WITH_MODELS},
        "timeout": Key(
            scalars.POSITIVE, "Seconds per run, or for tests per test.", DEFAULT_TIMEOUT
        ),
    }
)

SPEC = Section(
    {
        "version": Key(scalars.VERSION, "The spec's format. Versions 1 and 2 mean the same."),
        "baseline": Key(scalars.TEXT, "The baseline CSV. Without it, only the thresholds apply."),
        "devices": Key(
            Named(DEVICE, DEVICES, _NUMBERED_CARD),
            f"Devices by name: {', '.join(DEVICES)}, or a card, as `cuda:1`. "
            "By default, Inductor on the CPU.",
        ),
        "thresholds": Key(SPEC_THRESHOLDS, "Thresholds for every case."),
        "geomean_speedup": Key(
            scalars.POSITIVE, "Minimum for the geometric mean of all the cases' speedups."
        ),
        "untracked": Key(
            OneOrMore(scalars.TEXT),
            "Files or folders outside git, such as weights, that a duel's base may share.",
        ),
        "base_install": Key(
            OneOrMore(scalars.COMMAND),
            "Commands that install and build what the base asks for, where uv can't.",
        ),
        "models": Key(Named(MODEL), "Models, under names of your choice."),
        "scripts": Key(Named(SCRIPT), "Your own commands, beside the models or in their place."),
    }
)
