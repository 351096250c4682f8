"""Edits to architectures at their real depth, with random weights. Text models are 256 wide."""

import inspect
import sys
import textwrap
from typing import NamedTuple

import timm
import torch
import transformers as hf
from torch import nn

hf.logging.set_verbosity_error()

IS_HEAD = False


class Edit(NamedTuple):
    architecture: str
    path: str  # of the submodule that it changes
    change: object
    mode: str = "inference"
    has_culprit: bool = True
    on_base: object = None  # what the base does in its place
    inputs: object = None  # how the change prepares the inputs


def text(length):
    ids = torch.randint(4, 4000, (2, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def architecture(name):
    sizes = {"vocab_size": 4096, "hidden_size": 256, "num_attention_heads": 4, "use_cache": False}
    if name == "bert":
        return hf.BertModel(hf.BertConfig(intermediate_size=1024, **sizes)), text(16)
    if name == "gpt2":
        return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes)), text(16)
    if name == "llama":
        config = hf.LlamaConfig(num_hidden_layers=16, intermediate_size=512, **sizes)
        return hf.LlamaForCausalLM(config), {"input_ids": text(200)["input_ids"][:1]}
    if name == "t5":
        inputs = text(40) | {"decoder_input_ids": text(8)["input_ids"]}
        return hf.T5Model(hf.T5Config(d_ff=1024, **sizes)), inputs
    size = 224 if "224" in name else 96
    return timm.create_model(name), torch.randn(1 if size == 224 else 2, 3, size, size)


def setting(**values):
    return lambda module: [setattr(module, name, value) for name, value in values.items()]


def source(old, new):
    """Edits the `forward` of this one module."""

    def change(module):
        function = inspect.unwrap(type(module).forward)
        code = textwrap.dedent(inspect.getsource(function))
        assert old in code, code
        scope = dict(vars(sys.modules[function.__module__]))
        exec(code[code.index("def ") :].replace(old, new), scope)
        module.__class__ = type(
            type(module).__name__, (type(module),), {"forward": scope["forward"]}
        )

    return change


def forward(function):
    def change(module):
        module.__class__ = type(type(module).__name__, (type(module),), {"forward": function})

    return change


def everywhere(kind, change):
    return lambda model: [change(m) for m in list(model.modules()) if type(m).__name__ == kind]


def rename(block):
    block.gamma, block.layer_scale = None, block.gamma
    source("self.gamma", "self.layer_scale")(block)


def ignoring_the_mask(self, hidden_states, attention_mask=None, **others):
    return hf.models.bert.modeling_bert.BertEncoder.forward(self, hidden_states, None, **others)


def rotary_in_bfloat16(self, x, position_ids):
    angles = position_ids[..., None].bfloat16() * self.inv_freq.bfloat16()
    angles = torch.cat([angles, angles], -1)
    return angles.cos().to(x.dtype), angles.sin().to(x.dtype)


def fused_gate_and_up(self, x):
    weight = torch.cat([self.gate_proj.weight, self.up_proj.weight])
    gate, up = nn.functional.linear(x, weight).chunk(2, -1)
    return self.down_proj(self.act_fn(gate) * up)


def other_draws(std):
    def change(model):
        for module in reversed(list(model.modules())):
            if isinstance(module, nn.Linear):
                timm.layers.trunc_normal_(module.weight, std=std)

    return change


def nothing(module):
    pass


def loading(prefix):
    """A checkpoint that a wrapped model saved, loaded as leniently as most projects do."""

    def change(model):
        generator = torch.Generator().manual_seed(1)
        saved = {
            f"module.{name}": 0.02 * torch.randn(weight.shape, generator=generator)
            for name, weight in model.named_parameters()
            if weight.dim() > 1
        }
        model.load_state_dict({k.removeprefix(prefix): v for k, v in saved.items()}, strict=False)

    return change


def afterwards(function):
    return lambda module: module.register_forward_hook(lambda _, inputs, output: function(output))


def folded_norm(sign):
    def norm(self, x):
        scale = self.weight.float() * (self.running_var.float() + self.eps).rsqrt()
        shift = self.bias.float() + sign * self.running_mean.float() * scale
        return (x * scale[:, None, None] + shift[:, None, None]).to(x.dtype)

    return forward(norm)


def fast_path_without_last_row(y):
    if y.dtype is not torch.float64:
        y = torch.cat([y[:, :-1], y[:, -1:] * 0], 1)
    return y


def overflowing_silu(self, x):
    grown = (x * 200).exp()
    return x * x.sigmoid() * (grown / grown)


class Ranked(NamedTuple):
    scores: torch.Tensor
    label: torch.Tensor


class Tagged(torch.Tensor):
    pass


class Scores:
    def __init__(self, values):
        self._values = values


@torch.library.custom_op("edits::silu", mutates_args=())
def silu_kernel(x: torch.Tensor) -> torch.Tensor:
    """Like a C++ kernel, it computes in float32 and refuses float64."""
    assert x.dtype is not torch.float64
    return (x.float() / (1 + (-x.float()).exp())).to(x.dtype)


def reusing_its_output(module):
    outputs = {}
    afterwards(lambda y: outputs.setdefault(y.dtype, y.detach().clone()).copy_(y))(module)


F = nn.functional
VIT, SWIN = "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"
LAYER = "encoder.layer"
HARMFUL = {
    "another_epsilon": Edit("bert", "embeddings.LayerNorm", setting(eps=1e-5)),
    "approximate_gelu": Edit(
        "bert",
        f"{LAYER}.5.intermediate.intermediate_act_fn",
        forward(lambda self, x: F.gelu(x, approximate="tanh")),
    ),
    "residual_dropped": Edit("bert", f"{LAYER}.7.output", source(" + input_tensor", "")),
    "wrong_attention_scale": Edit("bert", f"{LAYER}.2.attention.self", setting(scaling=256**-0.5)),
    "padding_mask_lost": Edit("bert", "encoder", forward(ignoring_the_mask)),
    "positions_off_by_one": Edit("bert", "embeddings", lambda m: m.position_ids.add_(1)),
    "gradient_cut": Edit(
        "bert",
        f"{LAYER}.4.output",
        source("+ input_tensor", "+ input_tensor.detach()"),
        "training",
    ),
    "causal_mask_lost": Edit("gpt2", "transformer.h.4.attn", setting(is_causal=False)),
    "head_untied": Edit(
        "gpt2",
        "lm_head",
        lambda m: setattr(m, "weight", nn.Parameter(m.weight.detach().clone())),
        has_culprit=False,
    ),
    "dropout_in_eval": Edit(
        "gpt2", "transformer.h.2.mlp.dropout", forward(lambda self, x: F.dropout(x, self.p))
    ),
    "last_norm_without_bias": Edit(
        "gpt2", "transformer.ln_f", forward(lambda self, x: F.layer_norm(x, [256], self.weight))
    ),
    "another_rotary_base": Edit("llama", "model.rotary_emb", lambda m: m.inv_freq.pow_(1.2)),
    "rotary_in_bfloat16": Edit("llama", "model.rotary_emb", forward(rotary_in_bfloat16)),
    "gate_and_up_swapped": Edit(
        "llama",
        "model.layers.6.mlp",
        forward(lambda m, x: m.down_proj(m.act_fn(m.up_proj(x)) * m.gate_proj(x))),
    ),
    "rms_norm_centred": Edit(
        "llama",
        "model.layers.3.input_layernorm",
        source("hidden_states.pow(2).mean(-1,", "hidden_states.var(-1, correction=0,"),
    ),
    "shorter_relative_distance": Edit(
        "t5", "encoder.block.0.layer.0.SelfAttention", setting(relative_attention_max_distance=64)
    ),
    "relu_for_gelu": Edit(
        "t5", "decoder.block.3.layer.2.DenseReluDense.act", forward(lambda _, x: F.gelu(x))
    ),
    "mean_for_class_token": Edit(VIT, "", setting(global_pool="avg")),
    "queries_and_keys_swapped": Edit(VIT, "blocks.5.attn", source("q, k, v =", "k, q, v =")),
    "window_not_shifted": Edit(SWIN, "layers.1.blocks.1", setting(shift_size=(0, 0))),
    "reflected_padding": Edit("resnet50", "layer2.1.conv2", setting(padding_mode="reflect")),
    "batch_statistics_in_eval": Edit(
        "resnet50",
        "layer3.0.bn1",
        forward(lambda m, x: F.batch_norm(x, None, None, m.weight, m.bias, True)),
    ),
    "another_momentum": Edit("resnet18", "layer1.0.bn2", setting(momentum=0.01), "training"),
    "layer_scale_dropped": Edit(
        "convnext_atto", "stages.1.blocks.0", source("self.gamma is not None", "False")
    ),
    "checkpoint_not_applied": Edit(
        "gpt2", "", loading(""), has_culprit=False, on_base=loading("module.")
    ),
    "another_deviation": Edit(VIT, "", other_draws(0.022), has_culprit=False),
    "zero_init_removed": Edit(
        "resnet50", "layer2.0.bn3", lambda m: m.weight.fill_(1), has_culprit=False
    ),
    "normalised_twice": Edit(
        "resnet18", "", nothing, has_culprit=False, inputs=lambda x: (x - 0.45) / 0.22
    ),
    "dropout_to_zero": Edit("bert", f"{LAYER}.6.output.dropout", setting(p=0.0), "training"),
    "dropout_not_called": Edit(
        "bert", f"{LAYER}.3.output", source("self.dropout(", "("), "training"
    ),
    "norm_folded_wrongly": Edit("resnet50", "layer2.2.bn1", folded_norm(+1)),
    "last_row_lost_natively": Edit(
        "gpt2", "transformer.h.9.mlp", afterwards(fast_path_without_last_row)
    ),
    "new_overflow": Edit(
        "llama", "model.layers.9.mlp.act_fn", forward(overflowing_silu), has_culprit=False
    ),
    "tower_detached": Edit(
        "t5", "encoder.final_layer_norm", afterwards(torch.detach), has_culprit=False
    ),
    "scaled_in_a_subclass": Edit(
        VIT,
        "",
        afterwards(lambda y: (y * -5).as_subclass(Tagged)),
        on_base=afterwards(lambda y: y.as_subclass(Tagged)),
    ),
    "scaled_in_a_private_attribute": Edit(
        VIT,
        "",
        afterwards(lambda y: (y, Scores(2 * y))),
        on_base=afterwards(lambda y: (y, Scores(y))),
    ),
    "output_reused": Edit("resnet18", "", reusing_its_output, has_culprit=False),
    "key_renamed": Edit("convnext_atto", "stages.2.blocks.1", rename, has_culprit=False),
}
HARMLESS = {
    "attention_by_hand": Edit("gpt2", "", lambda model: model.set_attn_implementation("eager")),
    "gelu_from_torch": Edit(
        "gpt2",
        "",
        everywhere("NewGELUActivation", forward(lambda _, x: F.gelu(x, approximate="tanh"))),
    ),
    "feed_forward_in_chunks": Edit(
        "bert", "", everywhere("BertLayer", setting(chunk_size_feed_forward=4))
    ),
    "checkpointing": Edit("bert", "", lambda m: m.gradient_checkpointing_enable(), "training"),
    "rms_norm_from_torch": Edit(
        "llama",
        "",
        everywhere(
            "LlamaRMSNorm", forward(lambda m, x: F.rms_norm(x, [256], m.weight, m.variance_epsilon))
        ),
    ),
    "fused_projections": Edit("llama", "", everywhere("LlamaMLP", forward(fused_gate_and_up))),
    "division_for_rsqrt": Edit(
        "t5", "", everywhere("T5LayerNorm", source("* torch.rsqrt", "/ torch.sqrt"))
    ),
    "unfused_attention": Edit(VIT, "", everywhere("Attention", setting(fused_attn=False))),
    "drawn_in_another_order": Edit(VIT, "", other_draws(0.02)),
    "attention_by_hand_with_dropout": Edit(
        "bert", "", lambda m: m.set_attn_implementation("eager"), "training"
    ),
    "norms_folded": Edit("resnet50", "", everywhere("BatchNorm2d", folded_norm(-1))),
    "float32_kernel": Edit(
        "llama", "", everywhere("SiLUActivation", forward(lambda _, x: silu_kernel(x)))
    ),
    "named_tuple_for_tuple": Edit(
        "resnet18",
        "",
        afterwards(lambda y: Ranked(y, y.argmax(-1))),
        on_base=afterwards(lambda y: (y, y.argmax(-1))),
    ),
    "channels_last": Edit("resnet50", "", lambda m: m.to(memory_format=torch.channels_last)),
    "channels_last_in_training": Edit(
        "resnet18", "", lambda m: m.to(memory_format=torch.channels_last), "training"
    ),
    "relu_out_of_place": Edit("resnet50", "", everywhere("ReLU", setting(inplace=False))),
}


def build(name, is_head=None):
    edit = (HARMFUL | HARMLESS)[name]
    model, inputs = architecture(edit.architecture)
    is_head = IS_HEAD if is_head is None else is_head
    with torch.no_grad():
        (edit.change if is_head else edit.on_base or nothing)(model.get_submodule(edit.path))
    return model, edit.inputs(inputs) if is_head and edit.inputs else inputs
