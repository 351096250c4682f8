"""Builds a model of transformers or timm from its id alone, and makes up inputs for it.

Both libraries are optional, so they are imported only when a case needs one.
"""

import copy
import importlib
import importlib.util
import inspect
from contextlib import suppress
from typing import Any

import torch

from ...catalog.workloads import GENERATION
from ...records import Hub, Input, ModelCase, Status
from ..process.failures import CaseFailed, pip_install

# A choice: a model without pretrained weights is cut to the fewest layers that feed each other.
_FEW_LAYERS = 2
# Choices: these sizes of inputs are small, so that a call is quick.
_DEFAULT_TOKENS = 32
_TRIAL_TOKENS = 8  # in the call that shows whether a model with fewer layers works
_AUDIO_FRAMES = 100
_CHOICES = 2  # of a multiple-choice question
# One second at 16 kHz, the rate that most speech models take.
_AUDIO_SAMPLES = 16_000
# The usual ImageNet input, for a config that gives no size.
_DEFAULT_IMAGE_SIZE = 224
_DEFAULT_CHANNELS = 3

# The names that transformers' configs have for a number of layers.
_LAYER_COUNTS = ("num_hidden_layers", "num_decoder_layers", "encoder_layers", "decoder_layers")
# transformers' classes that generate. The first that knows a config is taken.
_GENERATING_CLASSES = ("AutoModelForSpeechSeq2Seq", "AutoModelForSeq2SeqLM", "AutoModelForCausalLM")


def require(hub: Hub) -> None:
    """Raises `CaseFailed` if the model's library is not installed."""
    if not importlib.util.find_spec(hub.library):
        cause = f"`{hub.library}` can't be imported. Run {pip_install(hub.library)}"
        raise CaseFailed(Status.UNAVAILABLE, cause)


def build(case: ModelCase, **shapes: int) -> tuple[torch.nn.Module, object]:
    """Returns `(model, samples)`, as a factory does. `shapes` are the case's parameters."""
    assert case.hub
    model, inputs = load(case.hub, generates=case.mode == GENERATION, **shapes)
    if case.generation.prompts:
        return model, _tokenised_prompts(case, inputs, shapes.get("batch_size", 1))
    return model, make_call(inputs, model)


def load(
    hub: Hub,
    *,
    generates: bool = False,
    batch_size: int = 1,
    length: int = _DEFAULT_TOKENS,
    image_size: int | None = None,
) -> tuple[torch.nn.Module, list[Input]]:
    """Returns a model, and a description of each input that it takes."""
    if hub.library == "timm":
        return _load_from_timm(hub, batch_size, image_size)
    model = _load_from_transformers(hub, generates=generates)
    inputs = _inputs_of(model, batch_size, length, image_size)
    if generates:  # a decoder that generates makes its own input
        inputs = [item for item in inputs if item.name != "decoder_input_ids"]
    return model, inputs


def make_call(inputs: list[Input], model: Any) -> dict[str, torch.Tensor]:
    """Returns random keyword arguments for one call of the model."""
    call = {item.name: make_tensor(item) for item in inputs}
    if "decoder_input_ids" in call and type(model).__name__.endswith("SequenceClassification"):
        call["input_ids"][:, -1] = model.config.eos_token_id  # where it reads its answer
    return call


def make_tensor(item: Input) -> torch.Tensor:
    """Returns random floats, random whole numbers below `item.below`, or a mask of ones."""
    if item.below is None:
        return torch.randn(item.shape)
    if item.below > 1:
        return torch.randint(item.below, item.shape)
    return torch.ones(item.shape).long()


def _load_from_timm(
    hub: Hub, batch_size: int, image_size: int | None
) -> tuple[torch.nn.Module, list[Input]]:
    timm = importlib.import_module(hub.library)
    model = timm.create_model(hub.id.removeprefix("timm/"), pretrained=hub.pretrained)
    channels, *sides = model.pretrained_cfg["input_size"]
    if image_size:
        sides = [image_size, image_size]
    return model, [Input("x", (batch_size, channels, *sides))]


def _load_from_transformers(hub: Hub, *, generates: bool) -> Any:
    transformers = importlib.import_module(hub.library)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(hub.id, revision=hub.revision)
    model_class = _model_class(transformers, config, generates=generates)
    if hub.pretrained:
        return model_class.from_pretrained(hub.id, revision=hub.revision, **_in_float32(config))
    _set_float32(config)
    # An `AutoModel` is built by `from_config`, and any other class by its constructor.
    construct = getattr(model_class, "from_config", model_class)
    return _build_with_few_layers(construct, config)


def _in_float32(config: Any) -> dict[str, torch.dtype]:
    """Returns the setting that builds a model in float32, like its inputs.

    transformers 4 does so by default, but 5 takes the dtype that the checkpoint was saved in.
    """
    name = "dtype" if hasattr(config, "dtype") else "torch_dtype"  # its name before 4.56
    return {name: torch.float32}


def _set_float32(config: Any) -> None:
    config.update(_in_float32(config))
    for sub_config in _sub_configs(config):
        _set_float32(sub_config)


def _sub_configs(config: Any) -> list[Any]:
    """Returns the configs of a composite model's parts, such as its vision tower."""
    parts = [getattr(config, name, None) for name in getattr(config, "sub_configs", ())]
    return [part for part in parts if part]


def _model_class(transformers: Any, config: Any, *, generates: bool) -> Any:
    """Returns the class that the config names, or else a generic one that does what is needed."""
    architecture = config.architectures[0] if config.architectures else ""
    named_class = getattr(transformers, architecture, None)
    if not generates:
        return named_class or transformers.AutoModel
    if named_class and named_class.can_generate():
        return named_class
    for name in _GENERATING_CLASSES:
        auto_class = getattr(transformers, name)
        if type(config) in auto_class._model_mapping:
            return auto_class
    cause = f"transformers has no `{config.model_type}` model that generates. Use another `mode`"
    raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause)


def _tokenised_prompts(
    case: ModelCase, inputs: list[Input], batch_size: int
) -> list[dict[str, torch.Tensor]]:
    """Returns one call's keyword arguments for each of the spec's prompts."""
    assert case.hub
    names = {item.name for item in inputs}
    if not names <= {"input_ids", "attention_mask"}:
        cause = f"the model's prompt is no text, but `{inputs[0].name}`. Remove `prompts`"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause)
    transformers = importlib.import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.hub.id, revision=case.hub.revision)
    calls = []
    for prompt in case.generation.prompts:
        encoded = tokenizer([prompt] * batch_size, return_tensors="pt")
        calls.append({name: encoded[name] for name in sorted(names & encoded.keys())})
    return calls


def _build_with_few_layers(construct: Any, config: Any) -> Any:
    """Builds a model with few layers, or with all of them if the smaller one doesn't run.

    That happens where other settings name the layers that would be gone.
    """
    with suppress(Exception), torch.no_grad():
        small_config = copy.deepcopy(config)
        _cut_layers(small_config)
        model = construct(small_config).eval()
        with torch.random.fork_rng([]):  # the trial must not shift the samples' random values
            inputs = _inputs_of(model, batch_size=1, length=_TRIAL_TOKENS, image_size=None)
            model(**make_call(inputs, model))
        return model
    return construct(config)


def _cut_layers(config: Any) -> None:
    for name in _LAYER_COUNTS:
        layers = getattr(config, name, None)
        if type(layers) is int:
            setattr(config, name, min(layers, _FEW_LAYERS))
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:_FEW_LAYERS]
    if getattr(config, "depths", None):  # the number of blocks in each stage
        config.depths = [1] * len(config.depths)
    for sub_config in _sub_configs(config):
        _cut_layers(sub_config)


def _inputs_of(model: Any, batch_size: int, length: int, image_size: int | None) -> list[Input]:
    """Infers a transformers model's inputs from its config and the parameters of its `forward`."""
    config = model.config
    parameters = inspect.signature(model.forward).parameters
    media = [_image_input(config, batch_size, image_size), *_audio_inputs(config, batch_size)]
    accepted_media = [item for item in media if item.name in parameters]
    inputs = accepted_media[:1]

    vocabulary = getattr(config.get_text_config(), "vocab_size", None)
    text_shape: tuple[int, ...] = (batch_size, length)
    if type(model).__name__.endswith("MultipleChoice"):
        text_shape = (batch_size, _CHOICES, length)
    if "input_ids" in parameters:
        inputs.append(Input("input_ids", text_shape, below=vocabulary))
        if "attention_mask" in parameters:
            inputs.append(Input("attention_mask", text_shape, below=1))
    if "decoder_input_ids" in parameters:
        inputs.append(Input("decoder_input_ids", (batch_size, length), below=vocabulary))
    if not inputs:
        cause = f"there is no telling which inputs a {type(model).__name__} takes"
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, f"{cause}. Write a `factory`")
    return inputs


def _image_input(config: Any, batch_size: int, image_size: int | None) -> Input:
    """Returns the images or video that a model with this config would take, if it takes any."""
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    size = image_size or getattr(vision, "image_size", None) or _DEFAULT_IMAGE_SIZE
    sides = size if isinstance(size, list | tuple) else (size, size)
    channels = getattr(vision, "num_channels", _DEFAULT_CHANNELS)
    if getattr(vision, "num_frames", None):
        return Input("pixel_values", (batch_size, vision.num_frames, channels, *sides))
    return Input("pixel_values", (batch_size, channels, *sides))


def _audio_inputs(config: Any, batch_size: int) -> list[Input]:
    """Returns the forms of sound that a model with this config may take, the likeliest first."""
    inputs = []
    bands = getattr(config, "num_mel_bins", None)
    if bands and hasattr(config, "max_source_positions"):
        frames = 2 * config.max_source_positions  # Whisper's encoder halves their number
        inputs.append(Input("input_features", (batch_size, bands, frames)))
    for name in ("feature_projection_input_dim", "input_feat_per_channel"):
        if hasattr(config, name):
            features = getattr(config, name)
            inputs.append(Input("input_features", (batch_size, _AUDIO_FRAMES, features)))
    if bands and hasattr(config, "time_stride"):  # a spectrogram
        inputs.append(Input("input_values", (batch_size, config.max_length, bands)))
    if hasattr(config, "audio_channels"):
        inputs.append(Input("input_values", (batch_size, config.audio_channels, _AUDIO_SAMPLES)))
    else:
        inputs.append(Input("input_values", (batch_size, _AUDIO_SAMPLES)))
    return inputs
