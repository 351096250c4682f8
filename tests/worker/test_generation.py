"""Generation's checks, in this process, with random weights and no base."""

import functools
import runpy
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from support import REPOSITORY, make_case
from torchgate.records import Backend, DType, Generation, Status
from torchgate.worker.backends.compiled import uses_cuda_graphs
from torchgate.worker.workloads.generation import workload
from trials import run_trial

Decoder = runpy.run_path(str(Path(__file__).with_name("decoder.py")))["Decoder"]
PROMPT = torch.arange(8)[None] * 5 + 3
GPT = REPOSITORY / "examples/gpt/models.py"


def generate(factory, step=None, **settings):
    return run_trial(factory, mode="generation", generation=Generation(6, step), **settings)


def decoder(*faults):
    return lambda: (Decoder(*faults), PROMPT)


@pytest.mark.parametrize("dtype", [DType.DEFAULT, DType.BFLOAT16])
def test_a_healthy_decoder_passes(dtype):
    found = generate(decoder(), dtype=dtype).measurement
    assert (found.failure, found.warnings) == (None, ())


@pytest.mark.parametrize("dtype", [DType.DEFAULT, DType.BFLOAT16])
@pytest.mark.parametrize(
    ("fault", "cause", "culprit"),
    [
        ("off by one", "cached differs from uncached at step 2", "before `places`"),
        ("cut short", "cached differs from uncached at step 4", "`layers.0`"),
        ("not extended", "cached differs from uncached at step 3", "`layers.0`"),
        ("swapped", "cached differs from uncached at step 2", "`layers.0`"),
        ("sees the future", "cached differs from uncached at step 1", "`layers.0`"),
        ("not reset", "a prompt's logits depend on the one before at step 1", ""),
        ("leaking mask", "a padded batch changes a row at step 1", "`layers.0`"),
        ("padding shifts", "a padded batch changes a row at step 1", "`places`"),
        ("across rows", "a padded batch changes a row at step 1", "before `layers.0`"),
        ("forgets", "`generate` differs from uncached at step 2", ""),
        ("not greedy", "`generate` is not greedy at step 1", ""),
    ],
)
def test_each_planted_fault_is_named_with_its_step(fault, cause, culprit, dtype):
    failure = generate(decoder(fault), dtype=dtype).measurement.failure
    assert failure.status is Status.FAIL_ACCURACY and failure.is_eagers
    assert failure.cause.startswith(cause) and culprit in failure.cause


def test_a_loop_that_samples_is_no_fault():
    found = generate(decoder("samples")).measurement
    assert not found.failure and "samples" in found.warnings[0]


def test_a_backend_that_goes_wrong_with_the_cache_is_named_with_its_step():
    def convert(model):
        def call(**arguments):
            output = model(**arguments)
            return output | {"logits": output["logits"] * (1 + (output["past_key_values"][0] > 10))}

        return call

    failure = generate(decoder(), convert=convert).measurement.failure
    assert "`logits` at step 4 in call 1" in failure.cause and not failure.is_eagers


def test_a_model_that_fits_no_convention_is_told_what_to_write():
    failure = generate(lambda: (nn.Embedding(64, 64), PROMPT)).measurement.failure
    assert failure.status is Status.MODEL_FAIL_TO_LOAD
    assert "`step(model, tokens, cache)` that returns `(logits, cache)`" in failure.remedy


def last_only(model, tokens, seen):
    seen = tokens if seen is None else torch.cat([seen, tokens], 1)
    return model(seen)[:, -1], seen


@pytest.mark.parametrize("step", [f"{GPT}:step", f"{__file__}:last_only"])
def test_a_step_function_drives_any_model(step):
    found = generate(runpy.run_path(str(GPT))["gpt"], step).measurement
    assert (found.failure, found.warnings[:-1]) == (None, ())


def test_an_early_end_does_not_make_a_side_look_faster(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def times(*faults):
        side = generate(decoder(*faults)).side

        def tick(_, arguments):
            now[0] += 0.01 * arguments[0].size(1)

        side.copy.model.tokens.register_forward_pre_hook(tick)
        return side.time(2)

    whole = {"": 0.13, "first_token_ms": 0.08, "per_token_ms": 0.01}
    assert times() == pytest.approx(whole) and times("ends early") == pytest.approx(whole)


def tiny(name):
    transformers = pytest.importorskip("transformers")
    common = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    heads = {f"{part}_attention_heads": 2 for part in ("encoder", "decoder")}
    layers = {f"{part}_layers": 1 for part in ("encoder", "decoder")}
    settings = {
        "GPT2LMHeadModel": {"n_embd": 16, "n_head": 2, "n_layer": 2},
        "LlamaForCausalLM": {
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_attention_heads": 2,
            "num_hidden_layers": 2,
        },
        "T5ForConditionalGeneration": {"d_model": 16, "d_ff": 16, "num_layers": 1, "num_heads": 2},
        "WhisperForConditionalGeneration": {"d_model": 16, "max_source_positions": 10}
        | {"num_mel_bins": 4, "decoder_start_token_id": 1, **heads, **layers},
    }[name]
    kind = getattr(transformers, name)
    is_speech = name.startswith("Whisper")
    sample = {"input_features": torch.randn(1, 4, 20)} if is_speech else {"input_ids": PROMPT}
    return kind(kind.config_class(**common | settings)), sample


@pytest.mark.parametrize(
    "name",
    [
        "GPT2LMHeadModel",
        "LlamaForCausalLM",
        "T5ForConditionalGeneration",
        "WhisperForConditionalGeneration",
    ],
)
def test_transformers_models_need_no_code(name):
    trial = generate(functools.partial(tiny, name), dtype=DType.BFLOAT16)
    assert (trial.measurement.failure, trial.measurement.warnings) == (None, ())
    assert min(trial.side.time(1).values()) > 0 and trial.side.times_own_loop


@pytest.mark.parametrize(
    ("device", "use", "options", "uses_graphs"),
    [
        ("cuda", "cudagraphs", {}, True),
        ("cuda", "inductor", {"mode": "reduce-overhead"}, True),
        ("cuda", "inductor", {"options": {"triton.cudagraphs": True}}, True),
        ("cuda", "inductor", {"mode": "max-autotune-no-cudagraphs"}, False),
        ("cuda", "inductor", {}, False),
        ("cpu", "inductor", {"mode": "reduce-overhead"}, False),
    ],
)
def test_cuda_graphs_are_told_from_the_case(device, use, options, uses_graphs):
    case = make_case()
    case = replace(
        case, device=replace(case.device, name=device), backend=Backend(use, use, options)
    )
    assert uses_cuda_graphs(case) is uses_graphs


@pytest.mark.parametrize(
    ("factory", "step"),
    [
        (functools.partial(tiny, "LlamaForCausalLM"), None),
        (decoder(), None),
        (runpy.run_path(str(GPT))["gpt"], f"{GPT}:step"),
    ],
)
def test_under_cuda_graphs_only_the_decoding_steps_are_compiled(monkeypatch, factory, step):
    monkeypatch.setattr(workload, "uses_cuda_graphs", lambda case: case.backend.use == "inductor")
    lengths = []

    def convert(model):
        def call(*args, **kwargs):
            lengths.append((args[0] if args else kwargs["input_ids"]).size(1))
            return model(*args, **kwargs)

        return call

    trial = generate(factory, step, convert=convert)
    trial.side.time(1)
    assert trial.measurement.failure is None and set(lengths) == {1}


@pytest.mark.parametrize(
    ("faults", "cause"),
    [((), None), (("cut short",), "at step 4"), (("not greedy",), "not greedy at step 1")],
)
def test_a_large_model_is_screened_first_and_gets_the_same_answer(faults, cause):
    def factory():
        model = Decoder(*faults)
        model.ballast = nn.Parameter(torch.randn(2**23))
        return model, PROMPT

    failure = generate(factory).measurement.failure
    assert cause in failure.cause if cause else failure is None


def test_the_specs_tolerance_holds_for_a_model_against_itself_too():
    failure = generate(decoder("off by one"), tolerance={"any": 1e-3}).measurement.failure
    assert failure.cause.startswith("cached differs") and failure.allowed == 1e-3


def test_a_last_token_beyond_the_vocabulary_is_a_wrong_choice_and_no_crash():
    class Overshooting(Decoder):
        def generate(self, input_ids, max_new_tokens):
            tokens = super().generate(input_ids, max_new_tokens)
            return torch.cat([tokens[:, :-1], torch.tensor([[9999]])], 1)

    cause = generate(lambda: (Overshooting(), PROMPT)).measurement.failure.cause
    assert "not greedy at step 6: in row 0 it chose the token 9999" in cause
