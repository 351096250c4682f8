"""A factory, and as `releases.py MODEL FILE` a plain run of it in float32 and float64."""

import sys

import torch
import transformers


def build(name):
    model = transformers.AutoModel.from_pretrained(name)
    ids = torch.arange(64).reshape(2, 32) * 311 + 5
    inputs = {"input_ids": ids, "attention_mask": (ids < 17_000).long()}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = ids[:, :8]
    return model, inputs | ({"use_cache": False} if "MiniLM" not in name else {})


if __name__ == "__main__":
    model, inputs = build(sys.argv[1])
    with torch.no_grad():
        narrow = model(**inputs)[0]
        torch.Tensor.float = torch.Tensor.double  # or a softmax would still round to float32
        torch.save([narrow, model.double()(**inputs)[0]], sys.argv[2])
