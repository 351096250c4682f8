import numpy

MODELS = """
    import torch
    GAIN = 2

    def make():
        return lambda x: {"small": x[:3].bfloat16(), "large": x * GAIN, "kind": "scores"}
"""
SPEC = """
    baseline: baseline.csv
    devices: {cpu: {backends: eager}}
    models:
      m: {factory: "models.py:make", samples: x.npz, checks: correctness, stored_outputs: true}
"""


def test_stored_outputs_catch_both_sides_changing_together(project):
    numpy.savez(project.folder / "x.npz", numpy.random.default_rng(0).random(10**6, "float32"))
    project.write("models.py", MODELS)
    project.write("torchgate.yaml", SPEC)
    assert "not stored yet" in project.torchgate("run").output
    assert project.rows("torchgate-out/tolerance.csv")[0]["max"] == "0"
    assert project.torchgate("accept").exit_code == 0
    [stored] = (project.folder / "baseline-outputs").iterdir()
    accepted = stored.read_bytes()
    assert len(accepted) < 20_000 and "manifest" in numpy.load(stored, allow_pickle=False)

    project.edit("models.py", "GAIN = 2", "GAIN = 2.000001")
    assert project.torchgate("run").exit_code == project.torchgate("accept").exit_code == 0
    assert stored.read_bytes() == accepted

    project.edit("models.py", "GAIN = 2.000001", "GAIN = 2.01")
    run = project.torchgate("run")
    assert (run.exit_code, run.case("m")["status"]) == (1, "pass")
    assert "the stored `output.large[sampled]`" in run.message("m")
    assert project.torchgate("accept").exit_code == project.torchgate("run").exit_code == 0

    stored.write_bytes(accepted[:100])
    assert "can't be read" in project.torchgate("run").message("m")

    project.edit("torchgate.yaml", "  m: {", "  renamed: {")
    assert project.torchgate("run").exit_code == 1
    project.torchgate("accept")
    assert [path.name[:7] for path in stored.parent.iterdir()] == ["renamed"]
