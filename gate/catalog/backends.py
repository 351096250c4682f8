"""The table of backends: where each can work, what it can show, and the stages it goes through.

It names code by text, so that the command can read it without importing torch.
"""

from typing import Any, NamedTuple

DEVICES = ("cpu", "cuda", "xla", "mps", "xpu")

_NOT_XLA = ("cpu", "cuda", "mps", "xpu")
_COMPILE_OPTIONS = ("mode", "fullgraph", "dynamic", "options")


class Stage(NamedTuple):
    """A step of a backend that a wrong result can be blamed on, such as Dynamo's capture."""

    name: str
    # Backends that end with this stage, each with further options. If one of them has the fault
    # too, no later stage is to blame. An empty name is the case's own backend.
    trials: tuple[tuple[str, dict[str, Any]], ...] = ()


class Traits(NamedTuple):
    code: str  # its class, as `file:Class` in `worker/backends/`
    script: str  # how a reproducer converts the model: a template in `report/templates/convert/`
    stages: tuple[Stage, ...] = ()
    options: tuple[str, ...] = ()
    devices: tuple[str, ...] = DEVICES
    is_exported: bool = False  # a graph of one call, which can't train or hold state
    shows_memory: bool = True
    takes_onnx: bool = False  # it runs an ONNX file, with that format's limits

    @property
    def captures(self) -> bool:
        """Whether Dynamo captures its graphs, so that they and their breaks can be counted."""
        return "fullgraph" in self.options


_CAPTURE = Stage("Dynamo's capture", (("dynamo", {}),))
_AUTOGRAD = Stage("AOTAutograd", (("aot_eager", {}),))
_EXPORT = Stage("the exporter", (("export", {}),))
_ONNX_EXPORT = Stage(
    "the exporter", (("", {"evaluator": "reference"}), ("", {"evaluator": "unoptimised"}))
)
_INDUCTOR = Stage("Inductor")


def _compiled(*stages: Stage, **traits: Any) -> Traits:
    return Traits("compiled:Compiled", "compile", stages, _COMPILE_OPTIONS)._replace(**traits)


def _exported(code: str, options: tuple[str, ...], *stages: Stage, **traits: Any) -> Traits:
    script = code.partition(":")[0]
    return Traits(code, script, stages, (*options, "keep"), _NOT_XLA, is_exported=True, **traits)


def _registered(name: str, **traits: Any) -> Traits:
    return _compiled(_CAPTURE, _AUTOGRAD, Stage(f"`{name}`"), **traits)


BACKENDS = {
    "eager": Traits("base:Candidate", "unchanged"),
    "inductor": _compiled(
        _CAPTURE, _AUTOGRAD, _INDUCTOR, code="compiled:Inductor", devices=_NOT_XLA
    ),
    "export": _exported("export:Export", (), _EXPORT),
    "aotinductor": _exported(
        "aotinductor:AotInductor", ("options",), _EXPORT, _INDUCTOR, shows_memory=False
    ),
    "onnxruntime": _exported(
        "onnxruntime:OnnxRuntime",
        ("exporter", "opset", "providers"),
        _ONNX_EXPORT,
        Stage("the runtime"),
        shows_memory=False,
        takes_onnx=True,
    ),
    "lazy": Traits("lazy:Lazy", "unchanged", devices=("xla",)),
    "openxla": _registered("openxla", options=("fullgraph", "dynamic"), devices=("xla",)),
    "dynamo": _compiled(_CAPTURE),
    "aot_eager": _compiled(_CAPTURE, _AUTOGRAD),
    "cudagraphs": _registered("cudagraphs", devices=("cuda",)),
}


def traits(use: str) -> Traits:
    """Looks a backend up. One not in the table is a user's converter, or `torch.compile`'s."""
    if ":" in use:
        return Traits("converted:Converted", "converter", (Stage(f"`{use}`"),))
    return BACKENDS.get(use) or _registered(use)
