"""Writes both `action.yml` from the one declaration of their inputs. Run by `make docs`."""

from pathlib import Path

import yaml

from torchgate.github.inputs import INPUTS, OUTPUTS

ROOT = Path(__file__).parent.parent
HEADER = "# Written by `make docs`, from gate/github/inputs.py and docs/action_reference.py.\n"


def action(name, description, runs, output_value=None):
    outputs = {
        key: {"description": text} | ({"value": output_value % key} if output_value else {})
        for key, text in OUTPUTS.items()
    }
    document = {
        "name": name,
        "description": description,
        "branding": {"icon": "shield", "color": "orange"},
        "inputs": {
            key: {"description": item.description, "default": item.default}
            for key, item in INPUTS.items()
        },
        "outputs": outputs,
        "runs": runs,
    }
    return HEADER + yaml.safe_dump(document, sort_keys=False, width=100)


def container():
    runs = {"using": "docker", "image": "Dockerfile", "args": ["action"]}
    return action("torchgate", "Gate PyTorch models on correctness, speed and memory.", runs)


def native():
    inputs = {
        f"INPUT_{key.upper().replace('-', '_')}": f"${{{{ inputs.{key} }}}}" for key in INPUTS
    }
    install = {
        "id": "install",
        "shell": "bash",
        "env": {"INPUT_PYTHON": inputs["INPUT_PYTHON"]},
        "run": 'bash "$GITHUB_ACTION_PATH/install.sh"',
    }
    gate = {
        "id": "gate",
        "shell": "bash",
        "env": inputs
        | {
            "INPUT_PYTHON": "${{ steps.install.outputs.python }}",
            "CONTROLLER": "${{ steps.install.outputs.controller }}",
            "TORCHGATE_NATIVE": "1",
        },
        # With `exec`, a cancellation's signal reaches it, and no shell keeps the token.
        "run": 'exec "$CONTROLLER/bin/python" -I "$CONTROLLER/bin/torchgate" action',
    }
    runs = {"using": "composite", "steps": [install, gate]}
    description = "Gate PyTorch models in the job's own Python, without changing its packages."
    return action("torchgate (native)", description, runs, "${{ steps.gate.outputs.%s }}")


def files():
    return {ROOT / "action.yml": container(), ROOT / "native/action.yml": native()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
