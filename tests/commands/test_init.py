"""`init`, and models that need only an id."""

import json

import pytest
import transformers
import yaml

from support import REPOSITORY, XLA_PYTHON, needs_xla
from torchgate.errors import InvalidFileError
from torchgate.spec import load_spec
from torchgate.spec.editing import with_entry

NETS = """
    import torch
    from torch import nn

    class Classifier(nn.Module):
        def __init__(self, classes):
            super().__init__()
            self.convolution, self.head = nn.Conv2d(1, 2, 3), nn.Linear(2 * 26 * 26, classes)

        def forward(self, images):
            return self.head(self.convolution(images).flatten(1))

    class Odd(nn.Module):
        def forward(self, ids, weights):
            return weights[ids].sum(-1)

    def ready(widths):
        return nn.Linear(*widths), torch.ones(widths[0])
"""


@pytest.fixture
def work(project):
    project.write("src/shop/__init__.py", "")
    project.write("src/shop/nets.py", NETS)
    project.write("odd place/nets.py", NETS)
    return project


def tiny_bert(project):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 50}
    model = transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=4, **sizes))
    model.half().save_pretrained(project.folder / "tiny-bert")


def green_case(outcome):
    assert outcome.exit_code == 0 and "The gate is green" in outcome.output, outcome.output
    [case] = outcome.results["cases"]
    return case


def test_from_a_class_whose_input_is_guessed(work):
    work.write("requirements.txt", "")
    work.write("src/shop/tests/test_nets.py", "def test_it(): pass")
    work.commit()
    outcome = work.torchgate("init", "src/shop/nets.py:Classifier", "--param", "classes=3")
    assert green_case(outcome)["name"] == "classifier"
    assert "from shop.nets import Classifier" in work.read("torchgate_models.py")
    assert "torch.randn(batch_size, 1, 28, 28)" in work.read("torchgate_models.py")
    steps = yaml.safe_load(work.read(".github/workflows/torchgate.yml"))["jobs"]["gate"]["steps"]
    assert steps[1]["with"] == {"spec": "torchgate.yaml", "install": "-r requirements.txt"}
    files = "torchgate_models.py torchgate.yaml .github/workflows/torchgate.yml"
    assert f"  git add {files}\n" in outcome.output
    assert "torchgate compare --base main -- pytest\n" in outcome.output
    assert "torchgate-out" not in work.git("status", "--short")


def test_from_a_class_off_the_import_path_whose_inputs_are_given(work):
    words = ("init", "odd place/nets.py:Odd")
    refused = work.torchgate(*words)
    assert refused.exit_code == 2 and "--input" in refused.output
    assert not (work.folder / "torchgate.yaml").exists()
    outcome = work.torchgate(*words, "--input=4x5:3", "--input=4x7")
    green_case(outcome)
    assert "git init" in outcome.output and " 'odd place/nets.py'\n" in outcome.output


def test_from_a_factory_and_overwriting_nothing(work):
    workflow = work.write(".github/workflows/torchgate.yml", "mine")
    assert work.torchgate("init", "shop.nets:ready", "--param", "widths=[2, 3]").exit_code == 0
    [case] = load_spec(work.folder / "torchgate.yaml").cases
    assert (case.factory, case.params) == ("shop.nets:ready", {"widths": [2, 3]})
    spec, again = work.read("torchgate.yaml"), work.torchgate("init", "shop.nets:ready")
    assert again.exit_code == 2 and "has a model `ready` already" in again.output
    assert (work.read("torchgate.yaml"), workflow.read_text()) == (spec, "mine")


def test_further_models_are_added_and_a_class_that_needs_more_gets_a_factory_to_fill_in(work):
    spec = (
        "version: 2\nmodels:\n    old: {factory: 'a:b'}  # mine\n\n"
        "# also mine\ndevices: {cpu: {backends: eager}}\n"
    )
    work.write("torchgate.yaml", spec)
    work.write("torchgate_models.py", "import torch\n\nMINE = 1\n")
    work.write("gpt.py", (REPOSITORY / "tests/pairs/cache_position/base.py").read_text())
    assert work.torchgate("init", "gpt.py:Decoder").exit_code == 0
    outcome = work.torchgate("init", "shop.nets:Classifier")
    assert outcome.exit_code == 0 and "needs `classes`, so fill in" in outcome.output
    cases = [(case.name, case.mode) for case in load_spec(work.folder / "torchgate.yaml").cases]
    assert cases[1:] == [
        ("decoder", "inference"),
        ("decoder", "generation"),
        ("classifier", "inference"),
    ]
    assert set(spec.splitlines()) <= set(work.read("torchgate.yaml").splitlines())
    factories = work.read("torchgate_models.py")
    assert (
        "MINE" in factories
        and "Classifier(classes=...)" in factories
        and '"images": ...' in factories
    )


@pytest.mark.parametrize(
    ("spec", "has_place"),
    [
        ("version: 2\r\nmodels:\r\n  a:\r\n    tags:\r\n    - b", True),
        ("models:\n  a:\n    skip: |\n      why\nversion: 2\n", True),
        ("version: 2\nscripts: {}\n", True),
        ("{version: 2, models: {a: {}}}", False),
    ],
)
def test_a_spec_is_only_added_to_where_that_is_safe(spec, has_place):
    text = with_entry(spec, "new:\n  factory: a:b\n")
    assert bool(text) == has_place and (not text or "new" in yaml.safe_load(text)["models"])


def test_from_a_hugging_face_model(work):
    tiny_bert(work)
    assert green_case(work.torchgate("init", "./tiny-bert"))["name"] == "tiny_bert"
    assert 'BertForMaskedLM.from_pretrained("./tiny-bert").float()' in work.read(
        "torchgate_models.py"
    )


def spec(models, **device):
    return json.dumps({"devices": {"cpu": {"backends": "eager"} | device}, "models": models})


def test_an_id_is_enough_with_pretrained_weights_or_a_small_random_model(project):
    tiny_bert(project)
    whole = {"transformers": "tiny-bert", "params": {"batch_size": 3, "length": 5}}
    models = {
        "whole": whole,
        "small": whole | {"pretrained": False},
        "absent": {"timm": "resnet18"},
    }
    project.write("torchgate.yaml", spec(models))
    run = project.torchgate("run")
    assert run.case("whole")["measurement"]["batch_size"] == 3
    assert 0 < run.case("small")["metrics"]["flops"] < run.case("whole")["metrics"]["flops"]
    assert run.exit_code == 3 and "-m pip install timm" in run.message("absent")


@needs_xla  # that environment has the torchvision which timm needs
def test_a_timm_name_is_enough(project):
    model = {"timm": "resnet10t", "pretrained": False, "params": {"image_size": 32}}
    project.write(
        "torchgate.yaml", spec({"m": model | {"checks": "correctness"}}, python=str(XLA_PYTHON))
    )
    assert project.torchgate("run").exit_code == 0


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"factory": "a:b", "timm": "c"}, "exclude each other"),
        ({"factory": "a:b", "pretrained": False}, "A factory takes `params`"),
        ({"transformers": "c", "params": {"lenght": 4}}, "Did you mean `length`?"),
        ({"transformers": "c", "params": {"length": 0}}, "a whole number above 0"),
    ],
)
def test_a_models_source_is_checked(project, model, cause):
    with pytest.raises(InvalidFileError) as refusal:
        load_spec(project.write("torchgate.yaml", spec({"m": model})))
    assert cause in str(refusal.value)
