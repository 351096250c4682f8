"""Pretrained models that generate: `run.py [healthy] [compiled] [slower] [per_token]`."""

from pathlib import Path

from harness import heading, judged, row, run_parts, scratch_project
from models import NEW_TOKENS
from turns import against_plain

HERE = Path(__file__).resolve().parent
DECODERS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
OTHERS = ("google-t5/t5-small", "openai/whisper-tiny")
TURNS = 25


def write_spec(project, backend, models):
    spec = {"devices": {"cpu": {"backends": backend}}, "models": models}
    project.write("torchgate.yaml", spec)


def all_pass(backend, names, dtypes):
    entry = {"mode": "generation", "dtype": dtypes}
    with scratch_project() as project:
        models = {name.split("/")[1]: entry | {"transformers": name} for name in names}
        write_spec(project, backend, models)
        project.torchgate("run")
        cases = sorted(project.cases(), key=lambda case: case["id"])
    heading("With a default spec", "Verdict", "Tokens per second", "Seconds", "Findings")
    for case in cases:
        speed, seconds = (
            case["metrics"].get("tokens_per_second") or 0,
            case["measurement"]["seconds"],
        )
        findings = "; ".join(finding["message"][:300] for finding in case["findings"])
        row(case["id"], case["verdict"], f"{speed:.1f}", round(seconds), findings)
    return all(case["verdict"] == "pass" for case in cases)


def healthy():
    return all_pass("eager", DECODERS + OTHERS, ["float32", "bfloat16"])


def compiled():
    return all_pass("inductor", DECODERS, "float32")


def write_distilgpt2(project):
    model = {"factory": "models.py:distilgpt2", "mode": "generation"}
    write_spec(project, "eager", {"gpt": model | {"generation": {"new_tokens": NEW_TOKENS}}})
    project.write("models.py", source := (HERE / "models.py").read_text())
    return source


def slower():
    with scratch_project() as project:
        source = write_distilgpt2(project)
        project.commit()
        project.write("models.py", source.replace("SLOWDOWN = 0.0", "SLOWDOWN = 0.1"))
        run, [case] = project.torchgate("run", "--base=HEAD"), project.cases()
    findings = "; ".join(finding["message"] for finding in case["findings"])
    heading("Exit code with decoding 10% slower", "Seconds", "Findings")
    row(run.exit_code, round(run.seconds), findings)
    return run.exit_code == 1 and "time per token (>" in findings


def per_token():
    with scratch_project() as project:
        write_distilgpt2(project)
        [(_, ours, plain, ratio)] = against_plain(
            project.folder, lambda _: [HERE / "plain.py"], TURNS, "per_token_ms"
        )
    heading("Figure", "Measured", "Target", "", "From")
    detail = f"{ours:.1f} ms against {plain:.1f} ms, a median ratio of {ratio:.3f}"
    return judged("Time per token, off a plain loop's by", abs(ratio - 1), detail, 0.05)


if __name__ == "__main__":
    run_parts(healthy, compiled, slower, per_token)
