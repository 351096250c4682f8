"""Generation, from the spec to the reports. One model keeps its own clock."""

import json

import pytest
import tokenizers
import transformers

from support import REPOSITORY
from torchgate.errors import InvalidFileError
from torchgate.spec import load_spec

CLOCKED = """
    import time
    from models import gpt

    now = [0.0]
    time.perf_counter = lambda: now[0]
    PER_TOKEN = 0.010

    def tick(module, arguments):
        now[0] += PER_TOKEN if arguments[0].size(1) == 1 else 1.0

    def clocked():
        model, prompt = gpt()
        model.tokens.register_forward_pre_hook(tick)
        return model, prompt
"""


def write_spec(project, models, backends=("eager",)):
    spec = {"devices": {"cpu": {"backends": backends}}, "models": models}
    return project.write("torchgate.yaml", json.dumps(spec))


def model(new_tokens=4, **keys):
    own = {"step": "models.py:step"} if "factory" in keys else {}
    return {"mode": "generation", "generation": {"new_tokens": new_tokens} | own} | keys


def save_tiny_gpt2(folder):
    config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_head=2, n_layer=1, eos_token_id=1)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 3, "b": 4}, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


@pytest.fixture(scope="module")
def run(shared_project):
    project = shared_project
    project.write("models.py", (REPOSITORY / "examples/gpt/models.py").read_text())
    project.write("clocked.py", CLOCKED)
    budgets = {"first_token_ms": 900, "per_token_ms": 20}
    timed = model(factory="clocked.py:clocked", backends="eager", thresholds=budgets)
    write_spec(project, {"timed": timed})
    project.commit()
    project.edit("clocked.py", "0.010", "0.011")
    save_tiny_gpt2(project.folder / "tiny")
    compiled = {"backends": "dynamo", "timing_budget": 1}
    by_id = model(transformers="tiny", **compiled)
    by_id["generation"]["prompts"] = "a b b a b"
    models = {"timed": timed, "stepped": model(factory="models.py:gpt", **compiled), "id": by_id}
    write_spec(project, models, ["eager", "dynamo"])
    return project.torchgate("run", "--base", "HEAD")


def test_slower_decoding_blocks_and_says_so_though_the_whole_call_barely_moves(run):
    messages = [finding["message"] for finding in run.case("timed")["findings"]]
    assert "1.100x the base's time per token (> 1.05x; +4.8% from target)" in messages
    assert run.case("timed")["metrics"]["duel_ratio"] < 1.01


def test_each_time_has_its_figure_and_its_budget(run):
    metrics = run.case("timed")["metrics"]
    assert (metrics["first_token_ms"], metrics["per_token_ms"]) == pytest.approx((1000, 11))
    assert "182 tokens/s" in run.output and "time to the first token 1000 ms (> 900" in run.output


def test_compilations_during_decoding_are_counted_and_a_static_cache_needs_one(run):
    for name in ("stepped", "id"):
        case = run.case(name)
        assert (case["verdict"], case["metrics"]["recompiles"]) == ("pass", 0), run.output
    assert run.case("id")["metrics"]["decoding_graphs"] == 1
    assert run.case("stepped")["metrics"]["decoding_graphs"] >= 1


def test_a_prompt_can_be_text(run):
    assert run.case("id")["measurement"]["inputs"][-1]["form"] == "int64 (1, 5)"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (model(1, transformers="a"), "one token needs no cache"),
        ({"factory": "a:b", "revision": "v1"}, "`revision` is for a `transformers` id"),
        ({"factory": "a:b", "generation": {"prompts": "a"}}, "text needs the tokenizer"),
        (model(transformers="a", backends="onnxruntime"), "`onnxruntime` does not generate"),
    ],
)
def test_what_cannot_work_is_refused(project, entry, cause):
    with pytest.raises(InvalidFileError) as refusal:
        load_spec(write_spec(project, {"m": entry}, ["eager", "onnxruntime"]))
    assert cause in str(refusal.value)
