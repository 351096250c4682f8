"""The time to a verdict on a harmless change under Inductor, against one compile."""

import sys
import tempfile
from pathlib import Path

from harness import ONE_THREAD, cost_of, heading, judged, run_parts, scratch_project

HERE = Path(__file__).parent
MODELS = ("minilm", "distilgpt2", "resnet50", "t5_small")


def against_floor(project, name, device="cpu", backend="inductor"):
    """Commits the models, and edits them. Returns the floor's seconds."""
    models = {name: {"factory": f"models.py:{name}"}}
    project.write("torchgate.yaml", {"devices": {device: {"backends": backend}}, "models": models})
    project.commit()
    source = (project.folder / "models.py").read_text()
    project.write("models.py", source.replace("LENGTH", "TOKENS") + "\n# A harmless change.\n")
    with tempfile.TemporaryDirectory() as cache:
        (script := Path(cache, "floor.py")).write_text((HERE / "floor.py").read_text())
        variables = ONE_THREAD | {"TORCHINDUCTOR_CACHE_DIR": cache, "PYTHONPATH": "."}
        floor = cost_of(
            [sys.executable, script, name, device, backend], project.folder, **variables
        )
    assert floor.exit_code == 0
    return floor.seconds


def verdict(name):
    with scratch_project() as project, tempfile.TemporaryDirectory() as cache:
        project.write("models.py", (HERE / "models.py").read_text())
        cost_of(
            [sys.executable, "-c", f"import models; models.{name}()"], project.folder
        )  # a download
        floor, is_met = against_floor(project, name), True
        for label, target in (("cold", 1.6), ("warm", 0.8)):
            run = project.torchgate("run", "--base=HEAD", "--compile-cache", cache)
            [case] = project.cases()
            assert run.exit_code == 0 and case["results"] == "identical", case["findings"]
            duel = case["measurement"]["duel"]
            detail = f"{run.seconds:.0f} s against {floor:.0f} s; {case['duel']} after "
            detail += f"{len(duel['pairs'])} pairs in {duel['seconds']:.0f} s"
            is_met &= judged(f"{name}, {label} / floor", run.seconds / floor, detail, target)
    low, speedup, high = (case["metrics"][f"speedup{end}"] for end in ("_low", "", "_high"))
    detail = f"{speedup:.2f}x [{low:.2f}, {high:.2f}]"
    return is_met & judged(f"{name}, speedup's margin", high / speedup - 1, detail, 0.1)


def part(name):
    def measure():
        return verdict(name)

    measure.__name__ = name
    return measure


if __name__ == "__main__":
    heading("Figure", "Measured", "Target", "", "From")
    run_parts(*map(part, MODELS))
