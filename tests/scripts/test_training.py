"""Training scripts as they are, through the real command. `benchmarks/training` tries many more."""

import pytest

from support import is_running

pytestmark = pytest.mark.cold

TRAIN = """
    import os, sys
    import torch
    from torch import nn

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Linear(16, 4))
    inputs, labels = torch.randn(4, 8, 8), torch.randint(4, (4, 8))
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    average = [weight.detach().clone() for weight in model.parameters()]
    steps = range(2) if "--pause" in sys.argv else range(4)
    if "--resume" in sys.argv:
        weights, average = torch.load("last.pt")  # but not the optimizer's state
        model.load_state_dict(weights)
        steps = range(2, 4)
    for step in steps:
        optimizer.zero_grad()
        logits = model(inputs[step, rank::ranks])
        nn.functional.cross_entropy(logits, labels[step, rank::ranks]).backward()
        optimizer.step()
        for old, new in zip(average, model.parameters()):
            old.lerp_(new.detach(), 0.01)
    torch.save((model.state_dict(), average), "last.pt")
"""
SAVING = """
        torch.save(step, "{outside}/absolute.pt")
        assert torch.load("{outside}/absolute.pt") == step
        torch.save(step, "relative.pt")
        torch.save(step, "new.pt")
        os.replace("new.pt", "linked/replaced.pt")
        os.remove("linked/removed.pt")
        assert step or not os.path.exists("{outside}/run")
        os.makedirs("{outside}/run", exist_ok=True)
        torch.save(step, "{outside}/run/first.pt")
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        print("child", child.pid)
"""


def compare(project):
    return project.torchgate("compare", "--base=main", "--steps=3", "--", "python", "train.py")


def test_a_rewrite_passes_and_leaves_no_file_changed_and_no_child(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("checkpoints")
    kept = [outside / name for name in ("absolute.pt", "replaced.pt", "removed.pt")]
    for file in (*kept, project.folder / "relative.pt"):
        file.write_text("the user's")
    (project.folder / "linked").symlink_to(outside)
    script = TRAIN.replace("import os", "import subprocess, os")
    project.write("train.py", script.replace("step()\n", "step()" + SAVING.format(outside=outside)))
    project.commit()
    project.edit("train.py", "lr=0.01", "lr=0.01, fused=True")

    run = compare(project)

    assert (run.exit_code, run.case("train")["results"]) == (0, "rounding only"), run.output
    assert "3 steps" in run.output
    assert sorted(outside.iterdir()) == sorted(kept)
    assert {file.read_text() for file in (*kept, project.folder / "relative.pt")} == {"the user's"}
    [log] = (project.folder / "torchgate-out/logs").iterdir()
    children = [int(line[6:]) for line in log.read_text().splitlines() if line[:6] == "child "]
    assert children and not any(map(is_running, children))


def test_a_fault_blocks_with_its_step_and_its_line(project):
    project.write("train.py", TRAIN)
    project.commit()
    project.edit("train.py", "detach(), 0.01", "detach(), 0.02")

    run = compare(project)

    assert run.exit_code == 1, run.output
    assert run.message("train").startswith("after step 1: the buffer or average `average[")
    assert "train.py:24" in run.output


def test_two_ranks_train_as_one_does_and_a_resumed_run_without_its_state_does_not(project):
    project.write("train.py", TRAIN)
    project.write(
        "torchgate.yaml",
        """
        scripts:
          train: {command: python train.py, steps: 4}
          ranks: {command: torchrun --standalone --nproc-per-node 2 train.py, same_as: train}
          resumed: {command: [python train.py --pause, python train.py --resume], same_as: train}
        """,
    )

    run = project.torchgate("run", "--only=r*")

    assert run.exit_code == 1, run.output
    assert run.case("ranks")["verdict"] == "pass"
    assert run.message("resumed").startswith("step 3: on the same gradients, the update of")


def test_a_steps_time_is_measured_with_its_wait_for_data_apart(project):
    project.write(
        "train.py",
        """
        import time
        import torch

        weight = torch.nn.Parameter(torch.ones(1))
        optimizer = torch.optim.SGD([weight])
        for _ in torch.utils.data.DataLoader(range(99), collate_fn=lambda _: time.sleep(0.05)):
            time.sleep(0.02)
            weight.sum().backward()
            optimizer.step()
        """,
    )
    project.write(
        "torchgate.yaml",
        "scripts: {train: {command: python train.py, steps: 3, checks: [performance]}}",
    )

    run = project.torchgate("run")

    first, *_ = run.case("train")["measurement"]["printed"]
    assert 50 <= first["ms_waiting_for_data"] <= first["ms_per_step"] - 20
    assert first["peak_mb"] > 0
