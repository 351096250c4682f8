"""What it takes a team to start the gate, to read a red comment, and to accept changes."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from harness import TORCHGATE, heading, judged, run_parts, scratch_project

HERE = Path(__file__).parent
SCREEN = 25  # lines of markdown, as the comment first shows
EDITS = {"silu": ("nn.GELU()", "nn.SiLU()"), "epsilon": ("1e-6", "1e-3")}


def with_models(project):
    for name in ("models.py", "layers.py"):
        shutil.copy(HERE / name, project.folder)
    project.write(".gitignore", "__pycache__\n")


def git(project, *words):
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    command = ["git", *identity, *words]
    return subprocess.run(command, cwd=project.folder, capture_output=True, check=False).returncode


def start():
    with scratch_project() as project:
        with_models(project)
        project.commit()
        cost = project.torchgate("init", "models.py:Encoder")
        is_green = cost.exit_code == 0 and [c["verdict"] for c in project.cases()] == ["pass"]
    heading("Starting", "Figure", "Target", "", "")
    return judged("Seconds of `init`", cost.seconds, f"green: {is_green}", at_most=60) and is_green


def branches():
    """Two branches each edit a shared layer, and accept from their comment alone."""
    with scratch_project() as project:
        with_models(project)
        entry = {"factory": "models.py:encoder", "checks": "correctness"}
        models = {
            f"depth_{depth}": entry | {"params": {"depth": depth, "batch_size": [1, 2, 4]}}
            for depth in range(1, 11)
        }
        del models["depth_1"]["checks"]  # so that the baseline has times and counts too
        spec = {"baseline": "baseline.csv", "devices": {"cpu": {"backends": "eager"}}}
        project.write("torchgate.yaml", spec | {"models": models})
        project.torchgate("run")
        assert project.torchgate("accept").exit_code == 0
        project.commit()
        git(project, "branch", "--move", "--force", "main")

        heading("Reading and accepting", "Figure", "Target", "", "")
        are_met = [accept_on_branch(project, name, *edit) for name, edit in EDITS.items()]
        git(project, "checkout", "main")
        conflicts = sum(git(project, "merge", "--no-edit", name) != 0 for name in EDITS)
        are_met.append(judged("Merges with a conflict", conflicts, "", at_most=0))
        edit_layers(project, "x.square()", "(x * x)")
        exit_code = project.torchgate("run", "--base", "main").exit_code
        are_met.append(judged("Exit code of the next pull request", exit_code, "", at_most=0))
    return all(are_met)


def edit_layers(project, old, new):
    project.write("layers.py", (project.folder / "layers.py").read_text().replace(old, new))


def accept_on_branch(project, name, old, new):
    git(project, "checkout", "-b", name, "main")
    edit_layers(project, old, new)
    project.torchgate("run", "--base", "main")
    moved = sum(case["verdict"] == "fail" for case in project.cases())
    report = [TORCHGATE, "report", "--format", "comment"]
    comment = subprocess.check_output(report, cwd=project.folder, text=True)
    findings = len(re.findall(r"(?m)^\| \*\*", comment))
    unfolded = re.sub(r"(?s)(</summary>).*</details>", r"\1", comment).count("\n")
    commands = re.findall(r"(?m)^torchgate (accept .*)", comment)
    shutil.rmtree(project.folder / "torchgate-out")
    for command in commands:
        assert project.torchgate(*shlex.split(command)).exit_code == 0
    project.commit()
    exit_code = project.torchgate("run", "--base", "main", "--only", "*=1,*").exit_code
    are_met = [
        judged(f"`{name}`: cases moved", moved, "", at_least=30),
        judged("Findings", findings, "", at_most=1),
        judged("Lines of the comment, folded", unfolded, f"{len(comment):,} characters", SCREEN),
        judged("Commands to accept", len(commands), f"{len(commands[0]):,} characters", at_most=1),
        judged("Exit code once accepted", exit_code, "a case of each model", at_most=0),
    ]
    return all(are_met)


if __name__ == "__main__":
    run_parts(start, branches)
