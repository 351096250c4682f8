"""The model and data that the scripts share: a small language model on padded sequences."""

import torch
from torch import nn
from torch.nn import functional

PAD, VOCABULARY, WIDTH, HEADS = 0, 50, 32, 4


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mlp_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.dropout(self.down(functional.gelu(self.up(self.mlp_norm(x)))))


class LanguageModel(nn.Module):
    def __init__(self, dropout=0.1, width=WIDTH, depth=2):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(Block(width, dropout) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def sequences(count, seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(4, 20, (count,), generator=generator)
    return [torch.randint(1, VOCABULARY, (length,), generator=generator) for length in lengths]


def pad(rows):
    return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)


def count_targets(batches):
    return sum(int((tokens[:, 1:] != PAD).sum()) for tokens in batches)


def summed_loss(logits, tokens):
    predictions, targets = logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()
    return functional.cross_entropy(predictions, targets, ignore_index=PAD, reduction="sum")


def mean_loss(logits, tokens):
    return summed_loss(logits, tokens) / count_targets([tokens])


def parameter_groups(model):
    matrices = [weight for weight in model.parameters() if weight.dim() > 1]
    vectors = [weight for weight in model.parameters() if weight.dim() == 1]
    return [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]


def warm_up(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 6))
