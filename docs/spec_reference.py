"""Rewrites the tables of keys in spec.md from their declarations. Run by `make docs`."""

from pathlib import Path

from torchgate.spec import keys
from torchgate.spec.keys import backends, correctness, scripts

PAGE = Path(__file__).with_name("spec.md")
MARK = "<!-- The rest of this page is written by `make docs`. -->"
SECTIONS = {
    "Top level": keys.SPEC,
    "Under each model": keys.MODEL,
    "Under each rule in `outputs`": correctness.OUTPUT,
    "Under `training`": correctness.TRAINING,
    "Under `generation`": correctness.GENERATION,
    "Under `quality`": correctness.QUALITY,
    "Under each dimension in `dynamic`": correctness.DIMENSION,
    "Under each of `known_failures`": correctness.KNOWN_FAILURE,
    "Under each script": keys.SCRIPT,
    "Under each of a script's `metrics`": scripts.METRIC,
    "Under each device": keys.DEVICE,
    "Under each backend, in the long form": backends.BACKEND,
    "Under `thresholds`": keys.THRESHOLDS,
}


def default(key):
    if key.required:
        return "required"
    values = key.default if isinstance(key.default, tuple) else [key.default]
    spelled = (f"{v:g}" if isinstance(v, float) else str(v).lower() for v in values)
    return "" if key.default is None else f"`{', '.join(spelled)}`"


def page():
    lines = [PAGE.read_text().partition(MARK)[0] + MARK]
    for title, section in SECTIONS.items():
        lines += [
            "",
            f"### {title}",
            "",
            "| Key | Value | Default | Meaning |",
            "|---|---|---|---|",
        ]
        for name, key in section.keys.items():
            lines.append(f"| `{name}` | {key.kind.summary} | {default(key)} | {key.doc} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
