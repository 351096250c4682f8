"""Training scripts: `run.py [pairs] [harmful] [harmless] [unchanged] [same_as] [large]`."""

import functools
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

import torch
from edits import ACCELERATE, HARMFUL, HARMLESS, LIGHTNING, PLAIN, TRAINER, Edit
from harness import ONE_THREAD, TORCHGATE, heading, judged, row, run_parts, scratch_project

from torchgate.engine.workers.environment import variables_for

HERE = Path(__file__).resolve().parent
COMPARE = ("compare", "--base=HEAD", "--steps=8", "--", "python")
UNCHANGED_RUNS = {PLAIN: 8, ACCELERATE: 8, TRAINER: 2, LIGHTNING: 2}
RANKS = "torchrun --standalone --nproc-per-node 2 settings.py"
DROPOUT = "python settings.py --dropout 0.1"
# Each entry's commands, the entry that it must train like, and the right verdict.
SAME_AS = {
    "accumulation": ("python settings.py --accumulate 4", "whole", "pass"),
    "accumulation, with dropout": (f"{DROPOUT} --accumulate 4", "dropout", "pass"),
    "accumulation, a mean of means": (
        "python settings.py --accumulate 4 --fault mean-of-means",
        "whole",
        "fail",
    ),
    "two ranks, DDP": (RANKS, "whole", "pass"),
    "two ranks, FSDP": (f"{RANKS} --parallel fsdp1", "whole", "pass"),
    "two ranks, `fully_shard`": (f"{RANKS} --parallel fsdp2", "whole", "pass"),
    "two ranks, a mean of means": (f"{RANKS} --fault mean-of-means", "whole", "fail"),
    "two ranks, the same rows": (f"{RANKS} --fault same-rows", "whole", "error"),
    "resumed": ([f"{DROPOUT} --until 4", f"{DROPOUT} --resume"], "dropout", "pass"),
    **{
        f"resumed without the {part}": (
            [f"{DROPOUT} --until 4", f"{DROPOUT} --resume --fault forgets-{part}"],
            "dropout",
            "fail",
        )
        for part in ("model", "optimizer", "scheduler", "generator")
    },
}
# In other bits, for all gradients and all updates, and in the same time.
LARGE_EDIT = Edit(
    "large.py",
    {"1e-4": "torch.tensor(1e-4)", "mean_loss(model(tokens),": "mean_loss(model(tokens) / 3 * 3,"},
)


def files_after(edit):
    files = {name: (HERE / "scripts" / name).read_text() for name in (edit.script, "library.py")}
    for old, new in edit.replacements.items():
        name = edit.script if old in files[edit.script] else "library.py"
        assert old in files[name], old
        files[name] = files[name].replace(old, new)
    return files


def gate(base, head, words, variables=ONE_THREAD):
    """Returns the first case of a run on a change, and its log."""
    with scratch_project() as project:
        for name, content in base.items():
            project.write(name, content)
        project.commit()
        for name, content in head.items():
            project.write(name, content)
        command, variables = [TORCHGATE, *words], os.environ | variables
        subprocess.run(command, cwd=project.folder, env=variables, stdout=subprocess.DEVNULL)
        logs = (project.folder / "torchgate-out/logs").iterdir()
        return project.cases()[0], "".join(log.read_text() for log in logs)


def output_of(files, script, variables=ONE_THREAD):
    """Runs a script by itself. It is seeded first, since one of them sets no seed."""
    start = f"runpy.run_path({script!r}, run_name='__main__')"
    with scratch_project() as project:
        for name, content in files.items():
            project.write(name, content)
        done = subprocess.run(
            [sys.executable, "-c", f"import runpy, torch; torch.manual_seed(0); {start}"],
            cwd=project.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=True,
        )
    return done.stdout


def last_loss(edit):
    output = output_of(files_after(edit), edit.script)
    return torch.tensor(float(output.rpartition("last loss")[2]))


@functools.cache
def last_loss_on_base(script):
    return last_loss(Edit(script, {}))


def fails_assert_close(edit):
    loss, expected = last_loss(edit), last_loss_on_base(edit.script)
    try:
        torch.testing.assert_close(loss, expected)
    except AssertionError:
        return True
    return False


def gate_edit(edit):
    case, _ = gate(files_after(Edit(edit.script, {})), files_after(edit), [*COMPARE, edit.script])
    return case


def answer_of(case):
    return case["findings"][0]["message"] if case["verdict"] != "pass" else case["results"]


def figures():
    heading("Figure", "Measured", "Target", "", "From")


def pairs():
    heading("Pair", "Verdict", "Answer")
    wrong = 0
    for folder in sorted((HERE / "pairs").iterdir()):
        base, head = ({"train.py": (folder / f).read_text()} for f in ("base.py", "head.py"))
        case, _ = gate(base, head, [*COMPARE, "train.py"])
        wrong += case["verdict"] != ("pass" if folder.name.startswith("ok_") else "fail")
        row(folder.name, case["verdict"], answer_of(case))
    figures()
    return judged("Wrong", wrong, "of the pairs after public reports", at_most=0)


def harmful():
    heading("Edit", "Script", "Verdict", "Answer", "Right cause", "`assert_close` fails")
    blocked = named = usual = 0
    for name, edit in HARMFUL.items():
        case, fails = gate_edit(edit), fails_assert_close(edit)
        is_named = bool(re.search(edit.cause, answer_of(case)))
        blocked += case["verdict"] == "fail"
        named += is_named
        usual += fails
        row(name, edit.script, case["verdict"], answer_of(case), is_named, fails)
    figures()
    total = len(HARMFUL)
    return all(
        [
            judged("Blocked", blocked, f"of {total}; `assert_close` {usual}", at_least=total),
            judged("Right cause", named / total, f"{named} of {total}", at_least=0.9),
        ]
    )


def harmless():
    heading("Rewrite", "Script", "Verdict", "Answer", "`assert_close` fails")
    blocked = usual = 0
    for name, edit in HARMLESS.items():
        case, fails = gate_edit(edit), fails_assert_close(edit)
        blocked += case["verdict"] != "pass"
        usual += fails
        row(name, edit.script, case["verdict"], answer_of(case), fails)
    figures()
    return judged("Blocked", blocked, f"of {len(HARMLESS)}; `assert_close` {usual}", at_most=0)


def unchanged():
    answers = []
    for script, runs in UNCHANGED_RUNS.items():
        for run in range(runs):
            comment = {"def main():": f"def main():  # run {run}"}
            answers.append(answer_of(gate_edit(Edit(script, comment))))
    figures()
    others = len(answers) - answers.count("identical")
    return judged("Not identical", others, f"of {len(answers)} runs", at_most=0)


def same_as():
    heading("Entry", "Verdict", "Right", "Answer")
    leaders = {"whole": "python settings.py", "dropout": DROPOUT}
    wrong = 0
    for name, (command, leader, verdict) in SAME_AS.items():
        entries = {
            "other": {"command": command, "same_as": leader},
            leader: {"command": leaders[leader], "steps": 8},
        }
        files = files_after(Edit("settings.py", {})) | {"torchgate.yaml": {"scripts": entries}}
        case, _ = gate(files, {}, ["run", "--only=other"])
        wrong += case["verdict"] != verdict
        row(name, case["verdict"], verdict, answer_of(case))
    figures()
    return judged("Wrong", wrong, f"of {len(SAME_AS)}", at_most=0)


def cost_of_step(output):
    """Returns the mean seconds of the steps after the first, and the peak in megabytes."""
    steps = re.findall(r"step \d+: (\S+) s, (\S+) MB", output)
    return statistics.fmean(float(seconds) for seconds, _ in steps[1:]), float(steps[-1][1])


def large():
    """The script runs alone as in a shell, and with a watched run's heap. The better one counts."""
    base = files_after(Edit("large.py", {}))
    heap = {name: value for name, value in variables_for(1).items() if name.startswith("MALLOC_")}
    plain = [cost_of_step(output_of(base, "large.py", variables)) for variables in ({}, heap)]
    seconds, megabytes = map(min, zip(*plain, strict=True))
    case, log = gate(base, files_after(LARGE_EDIT), [*COMPARE, "large.py"], {})
    assert case["results"] == "rounding only", case
    names = (
        "Hashes, on the base",
        "Hashes, on this tree",
        "Values, left by the base",
        "Values, compared by this tree",
        "Values, compared on perturbed weights",  # only if the tolerances alone don't settle it
    )
    figures()
    outcomes = []
    for name, output in zip(names, log.split("torchgate: on ")[1:], strict=False):
        own_seconds, own_megabytes = cost_of_step(output)
        time = f"{own_seconds:.2f} s a step against {seconds:.2f}"
        memory = f"{own_megabytes:.0f} MB against {megabytes:.0f}"
        outcomes.append(judged(f"{name}: time", own_seconds / seconds, time, at_most=1.5))
        outcomes.append(judged(f"{name}: memory", own_megabytes / megabytes, memory, at_most=1.3))
    return all(outcomes)


if __name__ == "__main__":
    run_parts(pairs, harmful, harmless, unchanged, same_as, large)
