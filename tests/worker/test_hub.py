"""Models by id whose settings or inputs are out of the ordinary."""

import pytest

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


def test_a_model_with_unknown_inputs_is_told_to_use_a_factory(tmp_path):
    with pytest.raises(CaseFailed, match="Write a `factory`"):
        load(tmp_path, "PatchTSMixerModel")
