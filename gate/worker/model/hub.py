"""Models from transformers and timm, which need only an id. Both libraries are optional."""

import importlib
import importlib.util
import inspect
from typing import Any

import torch

from ...records import Hub, Input, Status
from ..process.failures import CaseFailed, pip_install

_FEW_LAYERS = 2
_DEPTHS = ("num_hidden_layers", "num_decoder_layers", "encoder_layers", "decoder_layers")
_SAMPLES_PER_SECOND = 16_000


def require(hub: Hub) -> None:
    if not importlib.util.find_spec(hub.library):
        cause = f"`{hub.library}` can't be imported. Run {pip_install(hub.library)}"
        raise CaseFailed(Status.UNAVAILABLE, cause)


def build(hub: Hub, **shapes: int) -> tuple[torch.nn.Module, object]:
    model, inputs = load(hub, **shapes)
    return model, {item.name: make_tensor(item) for item in inputs}


def load(
    hub: Hub, batch_size: int = 1, length: int = 32, image_size: int | None = None
) -> tuple[torch.nn.Module, list[Input]]:
    library = importlib.import_module(hub.library)
    if hub.library == "timm":
        model = library.create_model(hub.id.removeprefix("timm/"), pretrained=hub.pretrained)
        channels, *size = model.pretrained_cfg["input_size"]
        return model, [
            Input("x", (batch_size, channels, *([image_size] * 2 if image_size else size)))
        ]
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    config = library.AutoConfig.from_pretrained(hub.id)
    kind = getattr(library, (config.architectures or [""])[0], None)
    if hub.pretrained:
        model = (kind or library.AutoModel).from_pretrained(hub.id)
    else:
        _shrink(config)
        model = (kind or library.AutoModel.from_config)(config)
    return model, _inputs_of(model, batch_size, length, image_size)


def make_tensor(item: Input) -> torch.Tensor:
    if item.below is None:
        return torch.randn(item.shape)
    return (
        torch.randint(item.below, item.shape) if item.below > 1 else torch.ones(item.shape).long()
    )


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
    inputs = []
    if "pixel_values" in takes:
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
        size = image_size or getattr(vision, "image_size", 224)
        sizes = size if isinstance(size, list | tuple) else (size, size)
        inputs.append(Input("pixel_values", (batch, getattr(vision, "num_channels", 3), *sizes)))
    elif "input_features" in takes:
        frames = 2 * config.max_source_positions
        inputs.append(Input("input_features", (batch, config.num_mel_bins, frames)))
    elif "input_values" in takes:
        inputs.append(Input("input_values", (batch, _SAMPLES_PER_SECOND)))
    vocabulary = getattr(config.get_text_config(), "vocab_size", None)
    if "input_ids" in takes:
        inputs.append(Input("input_ids", (batch, length), vocabulary))
        inputs += [Input("attention_mask", (batch, length), 1)] * ("attention_mask" in takes)
    if "decoder_input_ids" in takes:
        inputs.append(Input("decoder_input_ids", (batch, length), vocabulary))
    if not inputs:
        cause = (
            f"there is no telling which inputs a {type(model).__name__} takes. Write a `factory`"
        )
        raise CaseFailed(Status.MODEL_FAIL_TO_LOAD, cause)
    return inputs
