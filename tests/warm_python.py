"""A Python that has imported torch already, for the hundreds of runs that each start a fork server.

Given as TORCHGATE_PYTHON, it has the real server's script run in a fork of one waiting process. For
any other script, or where a variable differs that is read at start-up, it starts the real Python.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
from pathlib import Path

READ_AT_START = (
    "PYTHON",
    "PATH",
    "LD_",
    "MALLOC_",
    "OMP_",
    "CXX",
    "CUDA",
    "PYTORCH",
    "TORCH",
    "TMP",
)
READY = b"ready\n"


def variables():
    names = (name for name in os.environ if name.startswith(READ_AT_START))
    return {name: os.environ[name] for name in names if not name.startswith("TORCHGATE")}


def wait_for_runs():
    """In the folder that holds the `python` to give. Ends when its input is closed."""
    Path("variables.json").write_text(json.dumps(variables()))
    gc.disable()
    from torch._inductor import codecache, compile_fx, cpu_vec_isa  # noqa: F401

    import torchgate.worker.process.server  # noqa: F401

    codecache.torch_key()
    cpu_vec_isa.pick_vec_isa()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server("socket", family=socket.AF_UNIX)
    os.write(1, READY)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as caller:
            if not os.fork():
                listener.close()
                run_for(caller)
    os._exit(0)


def take_over(streams, folder, environment):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)


def run_for(caller):
    text, (*streams, controller), *_ = socket.recv_fds(caller, 2**16, 4)
    folder, script, environment = json.loads(text)
    take_over(streams, folder, environment)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    sys.argv[:] = script, str(controller)
    runpy.run_path(script, run_name="__main__")


def act_as_python(home, script="", *arguments):
    usual = json.loads((home / "variables.json").read_text())
    if Path(script).name != "boot.py" or len(arguments) != 1 or variables() != usual:
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
    request = json.dumps([str(Path.cwd()), script, dict(os.environ)]).encode()
    os.chdir(home)  # a socket's path must be short
    with socket.socket(socket.AF_UNIX) as waiting:
        waiting.connect("socket")
        socket.send_fds(waiting, [request], [0, 1, 2, controller := int(*arguments)])
        os.close(controller)
        waiting.recv(1)  # until the server has ended


if __name__ == "__main__":
    if len(sys.argv) == 1:
        wait_for_runs()
    act_as_python(Path(__file__).parent, *sys.argv[1:])
