"""Declares the keys of a device's backends, and says where a backend can't work.

A variant is a backend with settings of its own, under a name that the user picks.
"""

import difflib
from dataclasses import dataclass

from yaml import MappingNode, Node, ScalarNode

from ...catalog.backends import BACKENDS, traits
from ...catalog.workloads import WORKLOADS
from ...records import DType, ModelCase
from ..syntax import scalars
from ..syntax.containers import Arguments, Key, Named, OneOrMore, Section, Settings
from ..syntax.document import Document, suggest
from ..syntax.scalars import Refused, Scalar, Schema, choice, read_or_report
from .correctness import OUTPUT
from .thresholds import THRESHOLDS

# These keys are for the gate. All others go to the worker, as the backend's options.
_NOT_OPTIONS = ("use", "optional", "outputs", "thresholds")
# A choice, above difflib's default of 0.6: an unknown name may be a backend that is registered
# with `torch.compile`, so only one that is very like ours counts as a typo.
_TYPO_SIMILARITY = 0.85


def conflict(case: ModelCase) -> str | None:
    """Returns why a case's backend, device, mode and dtype can't work together, or None."""
    use = case.backend.use
    device = case.device.name
    kind = traits(use)
    if device not in kind.devices:
        return f"`{use}` does not run on `{device}`"
    if kind.is_exported and (verb := WORKLOADS[case.mode].verb):
        return f"`{use}` does not {verb}"
    if device == "xla" and not WORKLOADS[case.mode].runs_on_xla:
        return f"`xla` does not {WORKLOADS[case.mode].verb}"
    if kind.takes_onnx and DType.BFLOAT16 in (case.dtype, case.autocast):
        return f"`{use}` takes no bfloat16"
    if kind.takes_onnx and device in ("mps", "xpu") and "providers" not in case.backend.options:
        return f"`{use}` needs `providers` on `{device}`"
    return None


def _use(node: ScalarNode) -> str:
    if ":" in node.value:
        return str(scalars.REFERENCE.convert(node))
    name = str(scalars.TEXT.convert(node))
    if name not in BACKENDS and difflib.get_close_matches(
        name.lower(), BACKENDS, cutoff=_TYPO_SIMILARITY
    ):
        raise Refused(f"`{name}` is not a backend. {suggest(name, BACKENDS)}")
    return name


BACKEND = Section(
    {
        "use": Key(
            Scalar("a backend's name, or file.py:function", scalars.TEXT.schema, _use),
            "What this variant runs: a backend of ours, one that is registered with "
            "`torch.compile`, or your own `convert(model, samples)`. By default, the backend of "
            "the variant's name.",
        ),
        "mode": Key(
            choice(["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]),
            "As in `torch.compile`.",
        ),
        "fullgraph": Key(scalars.BOOLEAN, "As in `torch.compile`."),
        "dynamic": Key(scalars.BOOLEAN, "As in `torch.compile`."),
        "options": Key(Arguments(), "As in `torch.compile`, or AOTInductor's `inductor_configs`."),
        "exporter": Key(choice(["dynamo", "torchscript"]), "For `onnxruntime`: the exporter."),
        "opset": Key(scalars.COUNT, "For `onnxruntime`: the opset. By default, the exporter's."),
        "providers": Key(
            OneOrMore(scalars.TEXT),
            "For `onnxruntime`: the execution providers, in order. By default, the device's.",
        ),
        "keep": Key(scalars.BOOLEAN, "Keep the exported model in `--out` after a pass too.", False),
        "functional": Key(
            scalars.BOOLEAN,
            "The backend changes no input or buffer by design, like an exported graph. Those, "
            "and aliasing, are reported as not checked.",
            False,
        ),
        "optional": Key(scalars.BOOLEAN, "Skip the backend, visibly, where it is absent.", False),
        "outputs": Key(Named(OUTPUT), "Rules for every model's outputs. A model's own come first."),
        "thresholds": Key(THRESHOLDS, "Thresholds for this backend."),
    }
)


@dataclass(frozen=True)
class Backends:
    """A list of built-in backends, or a mapping that names variants."""

    short = OneOrMore(choice(BACKENDS))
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
            if "use" not in settings.entries and name not in BACKENDS:
                cause = f"`{name}` is not a backend, and has no `use` key."
                hint = suggest(name, BACKENDS)
                document.report(document.entries(node)[name].key, f"{where}: {cause} {hint}")
            elif use := settings.given.get("use", name):
                _check_options(settings, use, f"{where}.{name}", document)
        return variants


def backend_options(settings: Settings) -> dict[str, object]:
    return {key: value for key, value in settings.given.items() if key not in _NOT_OPTIONS}


def _check_options(settings: Settings, use: str, where: str, document: Document) -> None:
    for option in backend_options(settings).keys() - {"functional", *traits(use).options}:
        cause = f"`{option}` does not apply to `{use}`. Remove it."
        document.report(settings.entries[option].key, f"{where}: {cause}")
