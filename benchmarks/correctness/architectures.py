"""Real architectures in small configurations, with random weights."""

import torch
import transformers as hf
from torch import nn

hf.logging.set_verbosity_error()

VOCABULARY = 200
WIDTHS = {"hidden_size": 64, "intermediate_size": 128}
STACK = WIDTHS | {"num_hidden_layers": 2, "num_attention_heads": 4}


def ids(length=12):
    return torch.randint(3, VOCABULARY, (2, length))


def text():
    mask = torch.ones(2, 12, dtype=torch.long)
    mask[1, 8:] = 0
    return {"input_ids": ids(), "attention_mask": mask}


def bert():
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=VOCABULARY, **STACK)), text()


def gpt2():
    config = hf.GPT2Config(vocab_size=VOCABULARY, n_embd=64, n_layer=2, n_head=4)
    return hf.GPT2LMHeadModel(config), {"input_ids": ids(), "use_cache": True}


def llama():
    config = hf.LlamaConfig(vocab_size=VOCABULARY, num_key_value_heads=2, **STACK)
    return hf.LlamaForCausalLM(config), text() | {"labels": ids(), "use_cache": True}


def t5():
    config = hf.T5Config(vocab_size=VOCABULARY, d_model=64, d_kv=16, d_ff=128, num_layers=1)
    return hf.T5ForConditionalGeneration(config), text() | {"decoder_input_ids": ids(6)}


def vit():
    config = hf.ViTConfig(image_size=32, patch_size=8, num_labels=10, **STACK)
    return hf.ViTForImageClassification(config), torch.randn(2, 3, 32, 32)


def resnet():
    config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1], num_labels=10)
    return hf.ResNetForImageClassification(config), torch.randn(4, 3, 64, 64)


def convnext():
    config = hf.ConvNextConfig(num_stages=2, hidden_sizes=[16, 32], depths=[1, 1], num_labels=10)
    return hf.ConvNextForImageClassification(config), torch.randn(2, 3, 32, 32)


def whisper():
    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 128}
    halves = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()}
    config = hf.WhisperConfig(
        vocab_size=VOCABULARY, pad_token_id=0, d_model=64, max_source_positions=32, **halves
    )
    inputs = {"input_features": torch.randn(2, 80, 64), "decoder_input_ids": ids(6)}
    return hf.WhisperForConditionalGeneration(config), inputs


class Tagger(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 32)
        self.recurrent = recurrent(32, 32, batch_first=True)
        self.head = nn.Linear(32, 9)

    def forward(self, tokens):
        hidden, state = self.recurrent(self.embed(tokens))
        scores = self.head(hidden)
        return scores, scores.argmax(-1), state


def tagger(recurrent):
    torch._dynamo.config.allow_rnn = True
    return Tagger(recurrent), ids(5)


def lstm():
    return tagger(nn.LSTM)


def gru():
    return tagger(nn.GRU)


def transformer():
    model = nn.Transformer(32, 4, 1, 1, 64, batch_first=True)
    return model, (torch.randn(2, 10, 32), torch.randn(2, 6, 32))


def convnet():
    def block(channels):
        return [nn.Conv2d(channels, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()]

    blocks = [*block(3), *block(32), *block(32), *block(32)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)]
    return nn.Sequential(*blocks, *head), torch.randn(8, 3, 32, 32)


NAMES = [
    factory.__name__
    for factory in (
        bert,
        gpt2,
        llama,
        t5,
        vit,
        resnet,
        convnext,
        whisper,
        lstm,
        gru,
        transformer,
        convnet,
    )
]
