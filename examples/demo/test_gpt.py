"""Tests as most projects have them: they call the model with good inputs, and assert a shape."""

import pytest
import torch
from models import GPT, Cache


@pytest.mark.parametrize("length", [1, 8, 24])
def test_logits_have_a_row_for_each_token(length):
    assert GPT()(torch.randint(512, (2, length))).shape == (2, length, 512)


def test_the_cache_grows_with_the_prompt():
    cache = Cache()
    GPT()(torch.randint(512, (1, 6)), cache)
    assert cache.length == 6


def test_generation_stops_at_its_limit():
    assert GPT().generate(torch.randint(512, (2, 5)), max_new_tokens=3).shape == (2, 3)
