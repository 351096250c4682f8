"""ONNX Runtime, on our export of the model or on the user's own file."""

import importlib
import importlib.util
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from ...records import ModelCase, Status
from ...units import count, some
from ..model.leaves import Flattened
from ..model.snapshot import SIDE_EFFECTS
from ..process.failures import CaseFailed, headline, pip_install
from .exported import Exported

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxRuntime(Exported):
    file_name = "model.onnx"
    has_own_threads = True
    unseen = tuple(SIDE_EFFECTS)
    _binds = False

    @staticmethod
    def require(case: ModelCase) -> None:
        packages = ["onnxruntime"]
        if not case.onnx_file:
            packages += ["onnx"] if _is_traced(case) else ["onnx", "onnxscript"]
        if missing := [name for name in packages if not importlib.util.find_spec(name)]:
            wanted = " ".join(missing)
            if case.device.name == "cuda":
                wanted = wanted.replace("onnxruntime", "onnxruntime-gpu")
            cause = f"{some(missing)} can't be imported. Run {pip_install(wanted)}"
            raise CaseFailed(Status.UNAVAILABLE, cause)

    def save(self, file: Path) -> None:
        flat = self.flat
        if self.case.onnx_file:
            flat(*flat.examples)  # shows how the outputs are nested
            return
        shapes: dict[str, Any] = {"dynamic_shapes": flat.dynamic_shapes, "verbose": False}
        if _is_traced(self.case):
            named = zip(flat.input_names, flat.dimensions, strict=True)
            shapes = {"dynamic_axes": {n: {a: d.name for a, d in own.items()} for n, own in named}}
        torch.onnx.export(
            flat,
            flat.examples,
            file,
            input_names=flat.input_names,
            opset_version=self.case.backend.options.get("opset"),
            dynamo=not _is_traced(self.case),
            **shapes,
        )
        self._check_opset(file)

    def load(self, file: Path) -> None:
        model = self.case.onnx_file or str(file)
        if self.case.backend.options.get("evaluator") == "reference":  # to locate a fault
            self._session = importlib.import_module("onnx.reference").ReferenceEvaluator(model)
            self._is_profiled = False
            names = self._session.input_names, self._session.output_names
        else:
            self._session = self._open_session(model, file.parent.with_name("providers"))
            ends = self._session.get_inputs(), self._session.get_outputs()
            names = [entry.name for entry in ends[0]], [entry.name for entry in ends[1]]
        self._inputs, self._outputs = self._match_inputs(names[0]), self._match_outputs(names[1])

    def run(self, tensors: Sequence[torch.Tensor]) -> Any:
        feed = {name: tensors[index] for name, index in self._inputs.items()}
        outputs = self._run_on_card(feed) if self._binds else None
        if outputs is None:
            arrays = {name: tensor.numpy(force=True) for name, tensor in feed.items()}
            outputs = self._session.run(self._outputs, arrays)
        if self._is_profiled:
            self._is_profiled = False
            events = json.loads(Path(self._session.end_profiling()).read_text())
            used = {event.get("args", {}).get("provider") for event in events}
            _check_providers(self._providers[:1], list(filter(None, used)), "no operator ran on")
        return outputs

    def _run_on_card(self, feed: dict[str, torch.Tensor]) -> list[Any] | None:
        try:
            return run_in_place(self._session, feed, self._outputs)
        except Exception as error:  # if the model is to blame, the plain way fails too
            print(f"torchgate: ONNX Runtime's inputs go through the host: {headline(error)}")
            self._binds = False
            return None

    def _open_session(self, model: str, profile: Path) -> Any:
        runtime = importlib.import_module("onnxruntime")
        usual = [_CUDA if self.case.device.name == "cuda" else _CPU]
        self._providers = list(self.case.backend.options.get("providers") or usual)
        _check_providers(self._providers, runtime.get_available_providers(), "this build lacks")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = self.case.device.threads, 1
        options.add_session_config_entry("session.force_spinning_stop", "1")  # once a call ends
        # Only a profile of the first call shows which provider took the operators.
        options.enable_profiling = self._is_profiled = self._providers[0] != _CPU
        options.profile_file_prefix = str(profile)
        if self.case.backend.options.get("evaluator") == "unoptimised":
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        tf32 = {"use_tf32": str(int(self.case.device.tf32))}
        session = runtime.InferenceSession(
            model,
            options,
            [(name, tf32 if name == _CUDA else {}) for name in self._providers],
        )
        session.disable_fallback()
        self._binds = self.case.device.name == "cuda" and self._providers[0] != _CPU
        _check_providers(self._providers, session.get_providers(), "it could not load")
        return session

    def _check_opset(self, file: Path) -> None:
        """The exporter keeps its own opset, with just a warning, where it can't convert."""
        if wanted := self.case.backend.options.get("opset"):
            model = importlib.import_module("onnx").load(file, load_external_data=False)
            found = [entry.version for entry in model.opset_import if not entry.domain]
            if found != [wanted]:
                cause = f"the exporter wrote opset {found[0]}, as it can't convert this to {wanted}"
                raise CaseFailed(Status.FAIL_TO_RUN, cause)

    def _match_inputs(self, names: list[str]) -> dict[str, int]:
        """Each of the file's inputs, with its place among the sample's tensors."""
        ours = self.flat.input_names
        if set(names) <= set(ours):
            return {name: ours.index(name) for name in names}
        if len(names) == len(ours):
            return {name: index for index, name in enumerate(names)}
        cause = f"the ONNX model takes {some(names, 10)}, but the sample has {some(ours, 10)}"
        raise CaseFailed(Status.FAIL_TO_RUN, f"{cause}. Give them the same names or number")

    def _match_outputs(self, names: list[str]) -> list[str]:
        """The file's outputs, in the order of the model's."""
        layout = self.flat.layout()
        paths = [path for path, leaf in layout.items() if isinstance(leaf, Flattened.Slot)]
        ours = [path.removeprefix(".") for path in paths]
        if layout and set(ours) <= set(names):
            return ours
        if not layout or len(names) == len(ours):
            return names
        cause = (
            f"the ONNX model returns {some(names, 10)}, but the factory's returns "
            f"{count(len(ours), 'tensor')}. Have both return the same ones"
        )
        raise CaseFailed(Status.FAIL_TO_RUN, cause)


def run_in_place(session: Any, feed: dict[str, torch.Tensor], outputs: list[str]) -> list[Any]:
    """Reads the inputs where they are, and leaves the outputs on that device."""
    binding, feed = session.io_binding(), {name: t.contiguous() for name, t in feed.items()}
    device = next(iter(feed.values())).device
    for name, tensor in feed.items():
        dtype = torch.empty(0, dtype=tensor.dtype).numpy().dtype
        place = tensor.device.type, tensor.device.index or 0
        binding.bind_input(name, *place, dtype, tuple(tensor.shape), tensor.data_ptr())
    for name in outputs:
        binding.bind_output(name, device.type, device.index or 0)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return [
        from_dlpack(value)
        if hasattr(value, "__dlpack__") and "bool" not in value.data_type()
        else value.numpy()
        for value in binding.get_outputs()
    ]


def _is_traced(case: ModelCase) -> bool:
    return case.backend.options.get("exporter") == "torchscript"


def _check_providers(wanted: list[str], found: list[str], problem: str) -> None:
    if unused := [name for name in wanted if name not in found]:
        cause = (
            f"ONNX Runtime would fall back, as {problem} {some(unused)}. It has {some(found, 9)}"
        )
        remedy = "Install the build and libraries for that provider, or change `providers`."
        raise CaseFailed(Status.NOT_COMPILED, cause, remedy)
