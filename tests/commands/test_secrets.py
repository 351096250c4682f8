"""No secret reaches anything that torchgate prints or writes."""

import pytest

from torchgate.system import masking

SECRET = "s3cr3t<&>/value_of-a-rather-long-token"
MODELS = """
    import os

    def build():
        print("token:", os.environ["HF_TOKEN"])
        url = "https://someone:hunter2@example.invalid/w.pt"
        raise RuntimeError(f"401 for {url} " + "." * 430 + os.environ["HF_TOKEN"])
"""
SPEC = """
    devices: {cpu: {backends: eager}}
    models:
      m: {factory: "models.py:build", checks: correctness}
    scripts:
      s: {script: script.py, metrics: {score: {better: higher}}}
"""


@pytest.fixture
def with_variables(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        masking._secrets.cache_clear()

    yield set_variables
    masking._secrets.cache_clear()


def test_a_token_in_an_error_is_in_no_file_and_no_output(project):
    project.write("models.py", MODELS)
    project.write("script.py", "import models; models.build()")
    project.write("torchgate.yaml", SPEC)
    summary = project.folder / "torchgate-out/step.md"
    run = project.torchgate("run", HF_TOKEN=SECRET, GITHUB_STEP_SUMMARY=str(summary))
    comment = project.torchgate("report", "--format", "comment").output
    files = [file for file in summary.parent.rglob("*") if file.is_file()]
    assert run.exit_code == 1 and "401 for https://***@example.invalid" in run.output
    assert {".log", ".html", ".xml", ".json", ".md"} <= {file.suffix for file in files}
    for text in (run.output, comment, *(file.read_text() for file in files)):
        assert "s3cr3t" not in text and "hunter2" not in text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"is {SECRET}.", "is ***."),
        (f"cut at {SECRET[:20]}", "cut at ***"),
        ("quoted s3cr3t%3C%26%3E%2Fvalue_of-a-rather-long-token", "quoted ***"),
        ("second line of a key", "***"),
        ("the index's open-sesame", "the index's ***"),
        (
            "https://a:b@c@host/x?X-Amz-Signature=12&page=2",
            "https://***@host/x?X-Amz-Signature=***&page=2",
        ),
        ("from a file: hf_" + "a" * 34, "from a file: ***"),
    ],
)
def test_each_spelling_of_a_secret_is_masked(with_variables, text, shown):
    with_variables(
        WANDB_API_KEY=SECRET,
        SSH_PRIVATE_KEY="first line of a key\nsecond line of a key",
        PIP_INDEX_URL="https://me:open-sesame@example.invalid/simple",
    )
    assert masking.mask(text) == shown


def test_settings_and_places_are_no_secrets(with_variables, tmp_path):
    with_variables(MAX_TOKENS="1000000", USE_AUTH="false", APPLICATION_CREDENTIALS=str(tmp_path))
    text = f"1000000 false {tmp_path} ssh://git@example.invalid/a https://example.invalid/@b"
    assert masking.mask(text) == text
