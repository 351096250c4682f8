"""A one-layer causal language model with a key-value cache."""

import torch
import torch.nn.functional as F
from torch import nn


class Decoder(nn.Module):
    def __init__(self, vocab=96, width=32):
        super().__init__()
        self.tokens = nn.Embedding(vocab, width)
        self.places = nn.Embedding(128, width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocab)

    def forward(self, input_ids, attention_mask=None, past_key_values=None, use_cache=False):
        seen = 0 if past_key_values is None else past_key_values[0][0].shape[1]
        steps = torch.arange(input_ids.shape[1], device=input_ids.device)
        x = self.tokens(input_ids) + self.places(steps + seen)
        q, k, v = self.qkv(x).chunk(3, -1)
        if past_key_values is not None:
            k = torch.cat([past_key_values[0][0], k], 1)
            v = torch.cat([past_key_values[0][1], v], 1)
        keys = torch.arange(k.shape[1], device=k.device)
        allowed = keys <= (steps + seen)[:, None]
        if attention_mask is not None:
            allowed = allowed & (attention_mask[:, None].bool() | (keys == (steps + seen)[:, None]))
        else:
            allowed = None
        x = x + self.mix(F.scaled_dot_product_attention(q, k, v, attn_mask=allowed))
        return {
            "logits": self.head(self.norm(x)),
            "past_key_values": ((k, v),) if use_cache else None,
        }

    @torch.no_grad()
    def generate(self, input_ids, max_new_tokens):
        fresh, cache = input_ids, None
        for _ in range(max_new_tokens):
            out = self(fresh, past_key_values=cache, use_cache=True)
            fresh, cache = out["logits"][:, -1:].argmax(-1), out["past_key_values"]
            input_ids = torch.cat([input_ids, fresh], 1)
        return input_ids


def build():
    return Decoder().eval(), {"input_ids": torch.randint(96, (2, 12))}
