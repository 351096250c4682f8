"""The `onnxruntime` backend, on our export of the model or on the user's own ONNX file.

A provider is ONNX Runtime's code for one kind of device. The runtime falls back from one provider
to the next without raising, so this backend checks that those asked for are really used. The ONNX
packages are optional, and are imported only where they are needed.
"""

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

# ONNX Runtime's names for its providers.
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
# Both are a choice: a message lists enough names to spot the odd one, and still stays readable.
_MAX_LISTED_TENSORS = 10
_MAX_LISTED_PROVIDERS = 9


class OnnxRuntime(Exported):
    file_name = "model.onnx"
    has_own_threads = True
    unseen = tuple(SIDE_EFFECTS)
    _keeps_tensors_on_card = False  # otherwise they cross as numpy arrays, through the host
    _is_profiling = False  # only until the first call has shown which providers ran

    @staticmethod
    def require(case: ModelCase) -> None:
        packages = ["onnxruntime"]
        if not case.onnx_file:
            packages.append("onnx")
            if not _uses_torchscript(case):
                packages.append("onnxscript")
        missing = [name for name in packages if not importlib.util.find_spec(name)]
        if missing:
            to_install = " ".join(missing)
            if case.device.name == "cuda":
                to_install = to_install.replace("onnxruntime", "onnxruntime-gpu")
            cause = f"{some(missing)} can't be imported. Run {pip_install(to_install)}"
            raise CaseFailed(Status.UNAVAILABLE, cause)

    def save(self, file: Path) -> None:
        flat = self.flat
        if self.case.onnx_file:
            flat(*flat.examples)  # nothing is exported, but a call shows how the outputs are nested
            return
        torch.onnx.export(
            flat,
            flat.examples,
            file,
            input_names=flat.input_names,
            opset_version=self.case.backend.options.get("opset"),
            **self._exporter_arguments(),
        )
        self._require_opset(file)

    def load(self, file: Path) -> None:
        model = self.case.onnx_file or str(file)
        # An `evaluator` is set to find out whether a fault is the exporter's or the runtime's.
        if self.case.backend.options.get("evaluator") == "reference":
            self._session = importlib.import_module("onnx.reference").ReferenceEvaluator(model)
            input_names = self._session.input_names
            output_names = self._session.output_names
        else:
            self._session = self._open_session(model, profile=file.parent.with_name("providers"))
            input_names = [entry.name for entry in self._session.get_inputs()]
            output_names = [entry.name for entry in self._session.get_outputs()]
        self._input_positions = self._match_inputs(input_names)
        self._output_names = self._match_outputs(output_names)

    def run(self, tensors: Sequence[torch.Tensor]) -> Any:
        feed = {name: tensors[position] for name, position in self._input_positions.items()}
        outputs = None
        if self._keeps_tensors_on_card:
            outputs = self._try_on_card(feed)
        if outputs is None:
            arrays = {name: tensor.numpy(force=True) for name, tensor in feed.items()}
            outputs = self._session.run(self._output_names, arrays)
        if self._is_profiling:
            self._is_profiling = False
            self._require_that_first_provider_ran()
        return outputs

    def _exporter_arguments(self) -> dict[str, Any]:
        """Returns the keywords of `torch.onnx.export` in which its two exporters differ."""
        flat = self.flat
        if not _uses_torchscript(self.case):
            return {"dynamo": True, "dynamic_shapes": flat.dynamic_shapes, "verbose": False}
        dynamic_axes = {}
        for name, by_axis in zip(flat.input_names, flat.dimensions, strict=True):
            dynamic_axes[name] = {axis: dimension.name for axis, dimension in by_axis.items()}
        return {"dynamo": False, "dynamic_axes": dynamic_axes}

    def _require_opset(self, file: Path) -> None:
        """Raises CaseFailed if the file has another opset than the spec asks for.

        Where the exporter can't convert to that opset, it keeps its own with just a warning.
        """
        wanted = self.case.backend.options.get("opset")
        if not wanted:
            return
        model = importlib.import_module("onnx").load(file, load_external_data=False)
        # The standard operators are those without a domain.
        found = [entry.version for entry in model.opset_import if not entry.domain]
        if found != [wanted]:
            cause = f"the exporter wrote opset {found[0]}, as it can't convert this to {wanted}"
            raise CaseFailed(Status.FAIL_TO_RUN, cause)

    def _open_session(self, model: str, profile: Path) -> Any:
        runtime = importlib.import_module("onnxruntime")
        device = self.case.device
        settings = self.case.backend.options
        default_provider = _CUDA if device.name == "cuda" else _CPU
        self._providers = list(settings.get("providers") or [default_provider])
        _require_providers(self._providers, runtime.get_available_providers(), "this build lacks")
        prefers_cpu = self._providers[0] == _CPU

        options = runtime.SessionOptions()
        options.intra_op_num_threads = device.threads
        options.inter_op_num_threads = 1
        options.add_session_config_entry("session.force_spinning_stop", "1")  # once a call ends
        # Only a profile of the first call shows which provider took the operators.
        self._is_profiling = not prefers_cpu
        options.enable_profiling = self._is_profiling
        options.profile_file_prefix = str(profile)
        if settings.get("evaluator") == "unoptimised":
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL

        cuda_options = {"use_tf32": "1" if device.tf32 else "0"}
        providers = [(name, cuda_options if name == _CUDA else {}) for name in self._providers]
        session = runtime.InferenceSession(model, options, providers)
        session.disable_fallback()
        self._keeps_tensors_on_card = device.name == "cuda" and not prefers_cpu
        _require_providers(self._providers, session.get_providers(), "it could not load")
        return session

    def _match_inputs(self, in_file: list[str]) -> dict[str, int]:
        """Maps each of the file's inputs to one of the sample's tensors, by name or by position."""
        in_sample = self.flat.input_names
        if set(in_file) <= set(in_sample):
            return {name: in_sample.index(name) for name in in_file}
        if len(in_file) == len(in_sample):
            return {name: position for position, name in enumerate(in_file)}
        cause = (
            f"the ONNX model takes {some(in_file, _MAX_LISTED_TENSORS)}, but the sample has "
            f"{some(in_sample, _MAX_LISTED_TENSORS)}. Give them the same names or number"
        )
        raise CaseFailed(Status.FAIL_TO_RUN, cause)

    def _match_outputs(self, in_file: list[str]) -> list[str]:
        """Returns the file's outputs in the order of the model's, by name or by position."""
        layout = self.flat.layout()
        if not layout:  # this worker only loaded the file, and never saw the model's outputs
            return in_file
        paths = [path for path, leaf in layout.items() if isinstance(leaf, Flattened.Slot)]
        in_model = [path.removeprefix(".") for path in paths]
        if set(in_model) <= set(in_file):
            return in_model
        if len(in_file) == len(in_model):
            return in_file
        cause = (
            f"the ONNX model returns {some(in_file, _MAX_LISTED_TENSORS)}, but the factory's "
            f"returns {count(len(in_model), 'tensor')}. Have both return the same ones"
        )
        raise CaseFailed(Status.FAIL_TO_RUN, cause)

    def _try_on_card(self, feed: dict[str, torch.Tensor]) -> list[Any] | None:
        """Runs without copies to the host. If that fails, returns None and isn't tried again."""
        try:
            return run_in_place(self._session, feed, self._output_names)
        except Exception as error:  # if the model is to blame, the way through the host fails too
            print(f"torchgate: ONNX Runtime's inputs go through the host: {headline(error)}")
            self._keeps_tensors_on_card = False
            return None

    def _require_that_first_provider_ran(self) -> None:
        profile = Path(self._session.end_profiling())
        events = json.loads(profile.read_text())
        named = {event.get("args", {}).get("provider") for event in events}
        used = [provider for provider in named if provider]
        _require_providers(self._providers[:1], used, "no operator ran on")


def run_in_place(session: Any, feed: dict[str, torch.Tensor], outputs: list[str]) -> list[Any]:
    """Runs a session on the inputs where they are, and leaves the outputs on that device."""
    binding = session.io_binding()
    feed = {name: tensor.contiguous() for name, tensor in feed.items()}
    device = next(iter(feed.values())).device
    for name, tensor in feed.items():
        numpy_dtype = torch.empty(0, dtype=tensor.dtype).numpy().dtype
        binding.bind_input(
            name,
            tensor.device.type,
            tensor.device.index or 0,
            numpy_dtype,
            tuple(tensor.shape),
            tensor.data_ptr(),
        )
    for name in outputs:
        binding.bind_output(name, device.type, device.index or 0)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return [_tensor_or_array(value) for value in binding.get_outputs()]


def _tensor_or_array(value: Any) -> Any:
    """Returns one of the runtime's values as a tensor on the same memory, or else as an array."""
    if hasattr(value, "__dlpack__") and "bool" not in value.data_type():
        return from_dlpack(value)
    return value.numpy()


def _uses_torchscript(case: ModelCase) -> bool:
    return case.backend.options.get("exporter") == "torchscript"


def _require_providers(wanted: list[str], found: list[str], problem: str) -> None:
    """Raises CaseFailed if a wanted provider is missing. `problem` goes before its name."""
    missing = [name for name in wanted if name not in found]
    if missing:
        cause = (
            f"ONNX Runtime would fall back, as {problem} {some(missing)}. "
            f"It has {some(found, _MAX_LISTED_PROVIDERS)}"
        )
        remedy = "Install the build and libraries for that provider, or change `providers`."
        raise CaseFailed(Status.NOT_COMPILED, cause, remedy)
