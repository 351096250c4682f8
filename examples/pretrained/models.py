"""Three pretrained models from the Hugging Face Hub. Needs `pip install transformers`."""

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def tokens(model, batch_size, length):
    input_ids = torch.randint(model.config.vocab_size, (batch_size, length))
    return {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}


def distilbert(batch_size=1, length=32):
    model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    return model, tokens(model, batch_size, length)


def resnet50(batch_size=1):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, torch.randn(batch_size, 3, 224, 224)


def distilgpt2(batch_size=1, length=32):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return model, tokens(model, batch_size, length)
