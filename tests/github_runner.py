"""Starts an action as GitHub's runner would, from its `action.yml`."""

import json
import os
import re
import subprocess
from dataclasses import dataclass

import warm_command
import yaml

from github_server import TOKEN
from support import REPOSITORY, TORCHGATE


@dataclass
class Step:
    exit_code: int
    log: str
    outputs: dict
    summary: str


class Job:
    def __init__(self, project, github, temp, event="schedule", payload=None, **variables):
        self._project, self._temp = project, temp
        temp.mkdir(exist_ok=True)
        (temp / "event.json").write_text(json.dumps(payload or {}))
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("GITHUB_")}
        self._variables = inherited | {
            "GITHUB_API_URL": github.url,
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(temp / "event.json"),
            "GITHUB_JOB": "gate",
            "GITHUB_OUTPUT": str(temp / "output"),
            "GITHUB_REF": "refs/heads/main",
            "GITHUB_REPOSITORY": "team/models",
            "GITHUB_RUN_ATTEMPT": "1",
            "GITHUB_RUN_ID": "100",
            "GITHUB_SERVER_URL": "https://github.com",
            "GITHUB_STEP_SUMMARY": str(temp / "summary"),
            "GITHUB_WORKFLOW": "torchgate",
            "GITHUB_WORKSPACE": str(project.folder),
            "RUNNER_TEMP": str(temp),
        }
        self._variables |= variables

    def start_container(self, **given):
        return self._start(*self._entry_point(given))

    def container(self, **given):
        command, inputs = self._entry_point(given)
        environment = self._variables | inputs
        if not warm_command.can_run_with(environment):
            return self.finish(self._start(command, inputs))
        self._clear_files()
        return self.finish(warm_command.Run(command, self._project.folder, environment))

    def _entry_point(self, given):
        """The image's entry point is the command, and it gets the inputs with their hyphens."""
        action = yaml.safe_load((REPOSITORY / "action.yml").read_text())
        inputs = {f"INPUT_{name.upper()}": value for name, value in _inputs(action, given).items()}
        if "TORCHGATE_PYTHON" not in self._variables:
            inputs["TORCHGATE_PYTHON"] = self._project.python()
        return [TORCHGATE, *action["runs"]["args"]], inputs

    def native(self, controller=None, **given):
        """With a `controller`, that environment takes the place of the one that it installs."""
        action = yaml.safe_load((REPOSITORY / "native/action.yml").read_text())
        context = {f"inputs.{name}": value for name, value in _inputs(action, given).items()}
        steps = action["runs"]["steps"]
        if controller:
            steps = steps[1:]
            context["steps.install.outputs.controller"] = controller
            context["steps.install.outputs.python"] = given["python"]
        for declared in steps:
            assert "${{" not in declared["run"]
            variables = {name: _expand(value, context) for name, value in declared["env"].items()}
            variables["GITHUB_ACTION_PATH"] = str(REPOSITORY / "native")
            variables["PIP_COMPILE"] = "0"  # one run uses few of the modules that it installs
            shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", declared["run"]]
            step = self.finish(self._start(shell, variables))
            context |= {f"steps.{declared['id']}.outputs.{k}": v for k, v in step.outputs.items()}
            if step.exit_code:
                break
        self.context = context
        step.outputs = {k: _expand(item["value"], context) for k, item in action["outputs"].items()}
        return step

    def finish(self, process):
        log, _ = process.communicate(timeout=900)
        assert "torchgate itself crashed" not in log, log
        lines = (self._temp / "output").read_text().splitlines()
        outputs = dict(line.split("=", 1) for line in lines)
        return Step(process.returncode, log, outputs, (self._temp / "summary").read_text())

    def _clear_files(self):
        for name in ("output", "summary"):
            (self._temp / name).write_text("")

    def _start(self, command, variables):
        self._clear_files()
        return subprocess.Popen(
            command,
            cwd=self._project.folder,
            env=self._variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


def _inputs(action, given):
    given = {name.replace("_", "-"): value for name, value in given.items()}
    assert given.keys() <= action["inputs"].keys()
    context = {"github.token": TOKEN}
    return {
        name: _expand(item["default"], context) for name, item in action["inputs"].items()
    } | given


def _expand(text, context):
    return re.sub(r"\${{ (\S+) }}", lambda match: context.get(match[1], ""), text)
