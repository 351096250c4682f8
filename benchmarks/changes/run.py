"""What a pull request's results show: `run.py [harmful] [harmless] [overhead] [upgrade]`."""

import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import edits
import torch
from harness import heading, judged, row, run_parts, scratch_project
from torch.utils._pytree import tree_leaves, tree_map_only

HERE = Path(__file__).parent
EAGER = {"devices": {"cpu": {"backends": "eager"}}}
OLDER_TRANSFORMERS = "4.57.6"
PRETRAINED = ("distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2")


def gate(table):
    entry = {"factory": "edits.py:build", "checks": "correctness", "dtype": ["float32", "bfloat16"]}
    models = {name: entry | {"params": {"name": name}, "mode": e.mode} for name, e in table.items()}
    with scratch_project() as project:
        source = (HERE / "edits.py").read_text()
        project.write("edits.py", source)
        project.write("torchgate.yaml", EAGER | {"models": models})
        project.commit()
        project.write("edits.py", source.replace("IS_HEAD = False", "IS_HEAD = True"))
        project.torchgate("run", "--base=HEAD")
        return sorted(project.cases(), key=lambda case: case["id"])


def golden_outputs_object(case):
    """The usual way: seed, build, run, and `assert_close` to what the base gave."""
    dtype, found = getattr(torch, case["id"].split("/")[-1]), []
    for is_head in (False, True):
        torch.manual_seed(0)
        model, inputs = edits.build(case["name"], is_head)
        inputs = tree_map_only(
            torch.Tensor, lambda t: t.to(dtype) if t.is_floating_point() else t, inputs
        )
        with torch.no_grad():
            model.to(dtype).eval()
            output = model(**inputs) if isinstance(inputs, dict) else model(inputs)
        found.append([leaf for leaf in tree_leaves(output) if torch.is_tensor(leaf)])
    try:
        torch.testing.assert_close(*found)
    except AssertionError:
        return True
    return False


def judge(table):
    heading("Edit", "dtype", "torchgate", "Blocks", "assert_close", "Finding")
    for case in gate(table):
        message = "; ".join(finding["message"][:200] for finding in case["findings"])
        is_blocked, objects = case["verdict"] != "pass", golden_outputs_object(case)
        row(case["name"], case["id"].split("/")[-1], case["results"], is_blocked, objects, message)
        yield case, is_blocked, objects, message


def harmful():
    cases, blocked, objections, messages = zip(*judge(edits.HARMFUL), strict=True)
    named = [
        re.search(r"first in (?:the model's own|`(.*?)`)|$", message)[1] == (edit.path or None)
        and "first in" in message
        for case, message in zip(cases, messages, strict=True)
        if (edit := edits.HARMFUL[case["name"]]).has_culprit
    ]
    heading("Figure", "Measured", "Target", "", "From")
    peer = f"{sum(blocked)} of {len(cases)}, and `assert_close` {sum(objections)}"
    are_caught = all(case["status"] in ("pass", "fail_accuracy") for case in cases)  # by no crash
    return are_caught & all(
        [
            judged("Blocked", statistics.fmean(blocked), peer, at_least=1),
            judged("Named", statistics.fmean(named), f"{sum(named)} of {len(named)}", at_least=0.9),
        ]
    )


def harmless():
    _, blocked, objections, _ = zip(*judge(edits.HARMLESS), strict=True)
    heading("Figure", "Measured", "Target", "", "From")
    return judged(
        "Blocked", sum(blocked), f"of {len(blocked)}; `assert_close` {sum(objections)}", 0
    )


def overhead():
    """Under `eager`, where a case is shortest. Timing is left out, as its length varies."""
    heading("Identical results: time with the check / without", "Measured", "Target", "", "From")
    is_met = True
    for name in PRETRAINED:
        seconds = {True: [], False: []}
        with scratch_project() as project:
            for is_checked in [True, False, False, True] * 3:
                off = {} if is_checked else {"results": "ignore", "contract": False}
                project.write(
                    "torchgate.yaml", EAGER | {"models": {"m": {"transformers": name} | off}}
                )
                project.write("turn", str(seconds))
                project.torchgate("run", "--base", project.commit())
                [case] = (case["measurement"] for case in project.cases())
                seconds[is_checked].append((case["seconds"], case["duel"]["seconds"]))
        with_, without = (statistics.median(a - b for a, b in seconds[k]) for k in (True, False))
        timing = statistics.median(b for runs in seconds.values() for _, b in runs)
        detail = f"{with_:.1f} s against {without:.1f} s, and {timing:.1f} s of timing"
        is_met &= judged(name, (with_ + timing) / (without + timing), detail, 1.15)
    return is_met


def upgrade():
    """Two real releases of transformers. A plain script in each says what is true."""
    heading("Model", "torchgate", "Plain float32 difference", "In float64", "Findings")
    with scratch_project() as project, scratch_project() as older:
        packages = [f"transformers=={OLDER_TRANSFORMERS}", "huggingface_hub<1", "tokenizers<0.23"]
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run(
            [*install, older.folder, *packages, "requests", "urllib3", "charset_normalizer"],
            check=True,
        )
        older.write("python", f'#!/bin/sh\nPYTHONPATH={older.folder} exec {sys.executable} "$@"\n')
        (python := older.folder / "python").chmod(0o755)
        shutil.copy(HERE / "releases.py", project.folder)
        names = (*PRETRAINED, "google-t5/t5-small")
        entry = {"factory": "releases.py:build", "checks": "correctness"}
        models = {name: entry | {"params": {"name": name}} for name in names}
        project.write("torchgate.yaml", EAGER | {"models": models})
        project.torchgate("run", "--base", project.commit(), "--base-python", python)
        is_true = True
        for case in project.cases():
            for side, file in ((python, "old.pt"), (sys.executable, "new.pt")):
                subprocess.run(
                    [side, "releases.py", case["name"], file], cwd=project.folder, check=True
                )
            old, new = (torch.load(project.folder / file) for file in ("old.pt", "new.pt"))
            narrow, wide = (
                float((a - b).abs().max() / a.std()) for a, b in zip(old, new, strict=True)
            )
            findings = "; ".join(finding["message"] for finding in case["findings"])
            row(case["name"], case["results"], f"{narrow:.1e}", f"{wide:.1e}", findings)
            truth = "identical" if not narrow else "rounding only" if wide < 1e-6 else "changed"
            is_true &= case["results"] == truth
    return is_true


if __name__ == "__main__":
    run_parts(harmful, harmless, overhead, upgrade)
