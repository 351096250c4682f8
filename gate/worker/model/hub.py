"""Models from transformers and timm, which need only an id. Both libraries are optional."""

import copy
import importlib
import importlib.util
import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from ...catalog.workloads import GENERATION
from ...records import Hub, Input, ModelCase, Status
from ..process.failures import CaseFailed, pip_install

_FEW_LAYERS = 2
_DEPTHS = ("num_hidden_layers", "num_decoder_layers", "encoder_layers", "decoder_layers")
_SAMPLES_PER_SECOND, _FRAMES, _CHOICES = 16_000, 100, 2
_GENERATORS = ("AutoModelForSpeechSeq2Seq", "AutoModelForSeq2SeqLM", "AutoModelForCausalLM")


def require(hub: Hub) -> None:
    if not importlib.util.find_spec(hub.library):
        cause = f"`{hub.library}` can't be imported. Run {pip_install(hub.library)}"
        raise CaseFailed(Status.UNAVAILABLE, cause)


def build(case: ModelCase, **shapes: int) -> tuple[torch.nn.Module, object]:
    assert case.hub
    model, inputs = load(case.hub, case.mode == GENERATION, **shapes)
    if case.generation.prompts:
        return model, _tokenised(case, inputs, shapes.get("batch_size", 1))
    return model, make_call(inputs, model)


def load(
    hub: Hub,
    generates: bool = False,
    batch_size: int = 1,
    length: int = 32,
    image_size: int | None = None,
) -> tuple[torch.nn.Module, list[Input]]:
    library = importlib.import_module(hub.library)
    if hub.library == "timm":
        model = library.create_model(hub.id.removeprefix("timm/"), pretrained=hub.pretrained)
        channels, *size = model.pretrained_cfg["input_size"]
        shape = (batch_size, channels, *([image_size] * 2 if image_size else size))
        return model, [Input("x", shape)]
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    config = library.AutoConfig.from_pretrained(hub.id, revision=hub.revision)
    kind = _class_of(library, config, generates)
    if hub.pretrained:
        model = kind.from_pretrained(hub.id, revision=hub.revision)
    else:
        model = _with_few_layers(getattr(kind, "from_config", kind), config)
    inputs = _inputs_of(model, batch_size, length, image_size)
    return model, [item for item in inputs if not generates or item.name != "decoder_input_ids"]


def make_call(inputs: list[Input], model: Any) -> dict[str, torch.Tensor]:
    call = {item.name: make_tensor(item) for item in inputs}
    if "decoder_input_ids" in call and type(model).__name__.endswith("SequenceClassification"):
        call["input_ids"][:, -1] = model.config.eos_token_id  # where it reads its answer
    return call


def make_tensor(item: Input) -> torch.Tensor:
    if item.below is None:
        return torch.randn(item.shape)
    return (
        torch.randint(item.below, item.shape) if item.below > 1 else torch.ones(item.shape).long()
    )


def _class_of(library: Any, config: Any, generates: bool) -> Any:
    named = getattr(library, (config.architectures or [""])[0], None)
    if not generates or (named and named.can_generate()):
        return named or library.AutoModel
    for name in _GENERATORS:
        if type(config) in (kind := getattr(library, name))._model_mapping:
            return kind
    cause = f"transformers has no `{config.model_type}` model that generates. Use another `mode`"
    raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause)


def _tokenised(case: ModelCase, inputs: list[Input], batch: int) -> list[dict[str, torch.Tensor]]:
    assert case.hub
    if not (names := {item.name for item in inputs}) <= {"input_ids", "attention_mask"}:
        cause = f"the model's prompt is no text, but `{inputs[0].name}`. Remove `prompts`"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause)
    tokenizers = importlib.import_module("transformers").AutoTokenizer
    tokenizer = tokenizers.from_pretrained(case.hub.id, revision=case.hub.revision)
    calls = (tokenizer([text] * batch, return_tensors="pt") for text in case.generation.prompts)
    return [{name: call[name] for name in sorted(names & call.keys())} for call in calls]


def _with_few_layers(kind: Any, config: Any) -> Any:
    """Or with all of them, where other settings name the layers that would be gone."""
    with suppress(Exception), torch.no_grad():
        _shrink(small := copy.deepcopy(config))
        model = kind(small).eval()
        with torch.random.fork_rng([]):
            model(**make_call(_inputs_of(model, 1, 8, None), model))
        return model
    return kind(config)


def _shrink(config: Any) -> None:
    for name in _DEPTHS:
        if type(layers := getattr(config, name, None)) is int:
            setattr(config, name, min(layers, _FEW_LAYERS))
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:_FEW_LAYERS]
    if getattr(config, "depths", None):
        config.depths = [1] * len(config.depths)
    for name in getattr(config, "sub_configs", ()):
        if part := getattr(config, name, None):
            _shrink(part)


def _inputs_of(model: Any, batch: int, length: int, image_size: int | None) -> list[Input]:
    config, takes = model.config, inspect.signature(model.forward).parameters
    inputs = [item for item in _signals(config, batch, image_size) if item.name in takes][:1]
    vocabulary = getattr(config.get_text_config(), "vocab_size", None)
    choices = [_CHOICES] * type(model).__name__.endswith("MultipleChoice")
    if "input_ids" in takes:
        inputs.append(Input("input_ids", (batch, *choices, length), vocabulary))
        if "attention_mask" in takes:
            inputs.append(Input("attention_mask", (batch, *choices, length), 1))
    if "decoder_input_ids" in takes:
        inputs.append(Input("decoder_input_ids", (batch, length), vocabulary))
    if not inputs:
        cause = f"there is no telling which inputs a {type(model).__name__} takes"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"{cause}. Write a `factory`")
    return inputs


def _signals(config: Any, batch: int, image_size: int | None) -> Iterator[Input]:
    """The images, video or sound that a model with these settings may take."""
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    size = image_size or getattr(vision, "image_size", None) or 224
    sizes = size if isinstance(size, list | tuple) else (size, size)
    frames = [vision.num_frames] if getattr(vision, "num_frames", None) else []
    yield Input("pixel_values", (batch, *frames, getattr(vision, "num_channels", 3), *sizes))
    bands = getattr(config, "num_mel_bins", None)
    if bands and hasattr(config, "max_source_positions"):
        yield Input("input_features", (batch, bands, 2 * config.max_source_positions))
    for name in ("feature_projection_input_dim", "input_feat_per_channel"):
        if hasattr(config, name):
            yield Input("input_features", (batch, _FRAMES, getattr(config, name)))
    if bands and hasattr(config, "time_stride"):  # a spectrogram
        yield Input("input_values", (batch, config.max_length, bands))
    channels = [config.audio_channels] if hasattr(config, "audio_channels") else []
    yield Input("input_values", (batch, *channels, _SAMPLES_PER_SECOND))
