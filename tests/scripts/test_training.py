"""Training scripts as they are, compared step by step."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.cold

PAIRS = Path(__file__).with_name("training_pairs")


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        ("clip_before_unscale", "times smaller"),
        (
            "scheduler_per_micro_batch",
            "step 1: the learning rate is 0.0064375, but 0.01 on the base",
        ),
        ("workers_share_a_seed", "step 1: its batches hold other examples"),
        ("norms_decayed", "now gets weight decay"),
        ("ok_fused_optimizer", "rounding only"),
        ("ok_checkpointing", "identical"),
    ],
)
def test_pairs(project, pair, expected):
    project.write("train.py", (PAIRS / pair / "base.py").read_text())
    project.commit()
    project.write("train.py", (PAIRS / pair / "head.py").read_text())
    run = project.torchgate("compare", "--base=main", "--steps=4", "--", "python", "train.py")
    assert run.exit_code == (0 if pair.startswith("ok_") else 1), run.output
    assert expected in (
        run.case("train")["results"] if pair.startswith("ok_") else run.message("train")
    )
