"""Models by id whose settings or inputs are out of the ordinary."""

import pytest
import torch

from torchgate.records import Hub
from torchgate.worker.model import hub
from torchgate.worker.process.failures import CaseFailed

transformers = pytest.importorskip("transformers")

NARROW = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
STAGES = {"hidden_sizes": [4, 4, 4, 4], "image_size": 32}
SETTINGS = {
    "ConvNextForImageClassification": STAGES,
    "ConvNextV2ForImageClassification": STAGES,
    "DPTForDepthEstimation": NARROW | {"image_size": 32, "neck_hidden_sizes": [4, 4, 4, 4]},
    "VideoMAEForVideoClassification": NARROW | {"image_size": 32, "num_frames": 4},
    "ASTForAudioClassification": NARROW | {"max_length": 32},
    "Wav2Vec2BertModel": NARROW,
    "BartForSequenceClassification": {"d_model": 16, "vocab_size": 64},
    "DistilBertForMultipleChoice": {"dim": 24, "vocab_size": 64},
}


def load(folder, name, **settings):
    getattr(transformers, name).config_class(architectures=[name], **settings).save_pretrained(
        folder
    )
    return hub.load(Hub("transformers", str(folder), False, None))


@pytest.mark.parametrize("name", SETTINGS)
def test_it_runs_with_random_weights(tmp_path, name):
    model, inputs = load(tmp_path, name, **SETTINGS[name])
    assert type(model).__name__ == name
    assert model.eval()(**hub.make_call(inputs, model))[0].isfinite().all()


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_half_precision_checkpoint_is_built_in_float32_like_its_inputs(tmp_path, pretrained):
    part = NARROW | {"num_hidden_layers": 1}
    config = transformers.CLIPConfig(
        text_config=part | {"vocab_size": 64}, vision_config=part | {"image_size": 32}
    )
    transformers.AutoModel.from_config(config, dtype=torch.float16).save_pretrained(tmp_path)
    model, inputs = hub.load(Hub("transformers", str(tmp_path), pretrained, None))
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert model(**hub.make_call(inputs, model)).logits_per_image.isfinite().all()


def test_a_model_with_unknown_inputs_is_told_to_use_a_factory(tmp_path):
    with pytest.raises(CaseFailed, match="Write a `factory`"):
        load(tmp_path, "PatchTSMixerModel")
