"""Runs the command in forks of waiting processes, since its imports take most of a short run.

Each run is a process of its own that goes through the real entry point. A test gets the installed
script instead where it sets a variable that isn't GitHub's, or needs the process itself.
"""

import atexit
import functools
import gc
import importlib
import itertools
import json
import os
import pkgutil
import socket
import subprocess
import sys

import warm_python

# Runs take turns between so many, so that they still differ in the seed of Python's hashes.
WAITING = 2
AT_START = dict(os.environ)
OURS = ("GITHUB_", "INPUT_", "PYTEST_", "RUNNER_TEMP", "TORCHGATE_PYTHON")


def can_run_with(environment):
    def others(variables):
        return {name: value for name, value in variables.items() if not name.startswith(OURS)}

    return others(environment) == others(AT_START)


class Run:
    """Stands for the `Popen` of a run, with its two outputs in one pipe."""

    def __init__(self, command, folder, environment):
        self._waiting = next(_waiting())
        self._reader, writer = os.pipe()
        request = json.dumps([command, str(folder), environment]).encode()
        with open(os.devnull) as nothing:  # noqa: PTH123
            socket.send_fds(self._waiting, [request], [nothing.fileno(), writer, writer])
        os.close(writer)

    def communicate(self, timeout):
        try:
            output = subprocess.check_output("cat", stdin=self._reader, text=True, timeout=timeout)
        except BaseException:
            _waiting.cache_clear()  # this one's answer is still to come
            raise
        finally:
            os.close(self._reader)
        self.returncode = int(self._waiting.recv(16))
        return output, None


@functools.cache
def _waiting():
    lines = []
    for _ in range(WAITING):
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, __file__, str(theirs.fileno())]
            # Its output is a pipe, as a run's is, since Python looks at that as it starts.
            process = subprocess.Popen(
                command, env=AT_START, pass_fds=[theirs.fileno()], cwd="/", stdout=subprocess.PIPE
            )
        atexit.register(process.communicate)
        atexit.register(process.kill)
        lines.append(ours)
    return itertools.cycle(lines)


def wait_for_runs(line):
    del sys.path[0]  # the tests' folder
    cli = importlib.import_module("torchgate.cli")
    for module in pkgutil.iter_modules(cli.__path__, "torchgate.cli."):
        importlib.import_module(module.name)
    importlib.import_module("scipy.special")
    gc.freeze()
    while True:
        request, streams, *_ = socket.recv_fds(line, 2**20, 3)
        if not request:
            return
        child = os.fork()
        if not child:
            line.close()
            sys.argv[:], folder, environment = json.loads(request)
            warm_python.take_over(streams, folder, environment)
            cli.main()
        for stream in streams:
            os.close(stream)
        _, status = os.waitpid(child, 0)
        line.sendall(str(os.waitstatus_to_exitcode(status)).encode())


if __name__ == "__main__":
    wait_for_runs(socket.socket(fileno=int(sys.argv[1])))
