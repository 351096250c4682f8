"""A decoder in transformers' convention. Each of `faults` is a mistake that real ones have had."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, faults):
        super().__init__()
        self.faults, self.qkv, self.out = faults, nn.Linear(16, 48), nn.Linear(16, 16)
        self.register_buffer("left_over", None, persistent=False)

    def forward(self, x, mask, past):
        q, k, v = self.qkv(x).chunk(3, -1)
        if past is None and "not reset" in self.faults and self.left_over is not None:
            v = v + self.left_over
        self.left_over = v.mean()
        fresh = k.size(1)
        if past is not None:
            old_k, old_v = past[::-1] if "swapped" in self.faults else past
            k, v = torch.cat([old_k, k], 1), torch.cat([old_v, v], 1)
        keys = torch.arange(k.size(1))
        own = keys[-fresh:, None]
        visible = keys <= own + ("sees the future" in self.faults)
        if mask is not None and "leaking mask" not in self.faults:
            visible = visible & (mask[:, None, -k.size(1) :].bool() | (keys == own))
        kept = (k[:, -9:], v[:, -9:]) if "cut short" in self.faults else (k, v)
        kept = past if past is not None and "not extended" in self.faults else kept
        scores = (q @ k.mT / 4).masked_fill(~visible, -torch.inf)
        return self.out(scores.softmax(-1) @ v), kept


class Decoder(nn.Module):
    def __init__(self, *faults):
        super().__init__()
        self.faults = faults
        self.tokens, self.places = nn.Embedding(64, 16), nn.Embedding(64, 16)
        self.layers = nn.ModuleList(Attention(faults) for _ in range(2))
        self.head = nn.Linear(16, 64)

    def forward(self, input_ids, attention_mask=None, past_key_values=None, use_cache=False):
        seen, layers = past_key_values or (0, [None] * 2)
        positions = seen + torch.arange(input_ids.size(1))
        if attention_mask is not None and "padding shifts" not in self.faults:
            positions = (attention_mask.cumsum(1) - 1).clamp(min=0)[:, seen:]
        x = self.tokens(input_ids) + self.places(
            positions + bool(seen and "off by one" in self.faults)
        )
        if "across rows" in self.faults:
            x = x - x.mean(0) / 100
        kept = []
        for layer, past in zip(self.layers, layers, strict=True):
            mixed, cache = layer(x, attention_mask, past)
            x = x + mixed
            kept.append(cache)
        return {"logits": self.head(x), "past_key_values": (seen + input_ids.size(1), kept)}

    def generate(self, input_ids, max_new_tokens, attention_mask=None):
        fresh, cache = input_ids, None
        for step in range(3 if "ends early" in self.faults else max_new_tokens):
            output = self(fresh, past_key_values=cache)
            cache = None if "forgets" in self.faults else output["past_key_values"]
            logits = output["logits"][:, -1:]
            fresh = logits.argmin(-1) if "not greedy" in self.faults else logits.argmax(-1)
            if "samples" in self.faults:
                fresh = logits[:, 0].softmax(-1).multinomial(1)
            input_ids = torch.cat([input_ids, fresh], 1)
            if step + 1 == max_new_tokens:
                break
        return input_ids
