"""A script that shows a fault with nothing of ours."""

import os
import string
import textwrap
from importlib import resources
from pathlib import Path

from ..records import Case, Description, DType, Mode

_FLAT = """
class Flat(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        given = iter(inputs)
        args, kwargs = tree_map_only(torch.Tensor, lambda _: next(given), calls[0])
        return tuple(tensors(self.model(*args, **kwargs)).values())

flat, example = Flat().eval(), tuple(t.clone() for t in tensors(calls[0]).values())
shapes = list(zip(*([t.shape for t in tensors(call).values()] for call in calls)))
varying = [[axis for axis, sizes in enumerate(zip(*own)) if len(set(sizes)) > 1] for own in shapes]
dynamic = (tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in varying),)
"""
_EXPORT = "program = torch.export.export(flat, example, dynamic_shapes=dynamic)\n"
_RUN = "return lambda *args, **kwargs: run(*tensors((args, kwargs)).values())\n"
_ONNX = """
import onnxruntime

names = [f"input{{n}}" for n in range(len(example))]
file = {file}
{export}session = onnxruntime.InferenceSession(file, providers={providers!r})

def run(*inputs):
    wanted = enumerate(session.get_inputs())
    feed = {{entry.name: inputs[{position}].numpy(force=True) for n, entry in wanted}}
    return [torch.from_numpy(array) for array in session.run(None, feed)]

"""


def render_reproducer(case: Case, description: Description, spec_folder: Path, folder: Path) -> str:
    """Its paths are relative to `folder`, where it and its inputs lie."""
    use = case.backend.use
    is_exported = use in ("export", "aotinductor", "onnxruntime")
    roots = [os.path.relpath(entry, folder) for entry in description.import_path]
    settings = {
        "PROJECT": os.path.relpath(spec_folder, folder),
        "IMPORT_PATH": roots,
        "DEVICE": case.device.name,
        "BASE_DEVICE": case.device.base_device or case.device.name,
        "DTYPE": None if case.dtype is DType.DEFAULT else case.dtype.value,
        "AUTOCAST": case.autocast and case.autocast.value,
        "TRAINING": case.mode is Mode.TRAINING,
        "THREADS": case.device.threads,
        "COMPARES_INPUTS": use != "onnxruntime" and not case.backend.options.get("functional"),
        "COMPARES_BUFFERS": not is_exported and not case.backend.options.get("functional"),
    }
    template = resources.files(__package__).joinpath("reproducer.txt").read_text()
    return string.Template(template).substitute(
        title=f"{case.id!r}" + (f", submodule {case.focus!r}" if case.focus else ""),
        settings="\n".join(f"{name} = {value!r}" for name, value in settings.items()),
        imports=_imports(case),
        build=_indented(_build(case, description.module)),
        focus=repr(case.focus or ""),
        convert=_indented(_exported(case) if is_exported else _converted(case)),
    )


def _imports(case: Case) -> str:
    kind = case.device.pjrt_device
    choice = f"torch_xla.runtime.set_device_type({kind!r})\n" if kind else ""
    return f"import torch_xla\n{choice}" if case.device.name == "xla" else ""


def _function(reference: str, module: str = "") -> str:
    source, _, name = reference.rpartition(":")
    if source.endswith(".py") and (not module or module.startswith("_spec_")):
        return f"runpy.run_path({source!r})[{name!r}]"
    return f"importlib.import_module({(module if source.endswith('.py') else source)!r}).{name}"


def _build(case: Case, module: str) -> str:
    if case.hub:
        return 'built = torch.load(HERE / "model.pt", weights_only=False)'
    return f"built = {_function(case.factory, module)}(**{case.params!r})"


def _converted(case: Case) -> str:
    use, options = case.backend.use, case.backend.options
    if use in ("eager", "lazy"):
        return "return model"
    if ":" in use:
        return f"return {_function(use)}(model, [kwargs or args for args, kwargs in calls])"
    arguments = {"backend": "eager" if use == "dynamo" else use}
    arguments |= {
        k: options[k] for k in ("mode", "options", "fullgraph", "dynamic") if k in options
    }
    arguments |= {"dynamic": True} if case.dynamic and not case.focus else {}  # type: ignore[dict-item]
    return f"return torch.compile(model, {', '.join(f'{k}={v!r}' for k, v in arguments.items())})"


def _exported(case: Case) -> str:
    use, options = case.backend.use, case.backend.options
    if use == "export":
        return f"{_FLAT}{_EXPORT}run = program.module()\n{_RUN}"
    if use == "aotinductor":
        configs = options.get("options", {})
        package = f"torch._inductor.aoti_compile_and_package(program, inductor_configs={configs!r})"
        return f"{_FLAT}{_EXPORT}run = torch._inductor.aoti_load_package({package})\n{_RUN}"
    how = "dynamic_shapes=dynamic"
    if options.get("exporter") == "torchscript":
        how = "dynamo=False, dynamic_axes=dict(zip(names, varying))"
    opset = options.get("opset")
    export = (
        f"torch.onnx.export(flat, example, file, input_names=names, opset_version={opset}, {how})\n"
    )
    onnx = _ONNX.format(
        file=repr(case.onnx_file) if case.onnx_file else 'str(HERE / "model.onnx")',
        export="" if case.onnx_file else export,
        providers=list(options.get("providers") or ["CPUExecutionProvider"]),
        position="n" if case.onnx_file else "names.index(entry.name)",
    )
    return f"{_FLAT}{onnx}{_RUN}"


def _indented(code: str) -> str:
    return textwrap.indent(code.strip(), "    ")
