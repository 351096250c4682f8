"""A real duel of long calls. They mostly wait, so they cost little, and can't end early."""

MODELS = """
    import time
    import torch

    SECONDS = 0.5

    def waiting():
        def model(x):
            time.sleep(SECONDS)
            return x * 2

        return model, torch.ones(4)
"""
SPEC = """
    devices: {cpu: {backends: eager}}
    models: {waiting: {factory: 'models.py:waiting', thresholds: {slowdown: 1000%}}}
"""


def test_a_long_call_is_timed_once_and_its_waits_count_in_full(project):
    project.write("models.py", MODELS)
    project.write("torchgate.yaml", SPEC)
    project.commit()
    project.edit("models.py", "SECONDS = 0.5", "SECONDS = 0.6")
    run = project.torchgate("run", "--base", "HEAD")

    measurement = run.case("waiting")["measurement"]
    [pair] = measurement["duel"]["pairs"]
    [base_seconds], [own_seconds] = pair["reference"], pair["candidate"]
    assert base_seconds >= 0.5 and own_seconds >= 0.6
    assert measurement["kernels"]["other_seconds"] >= 0.59
    assert run.exit_code == 0 and "is inferred" in run.output
