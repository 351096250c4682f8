"""The `torchgate` command's entry point.

It stands outside the package so that a user's own `gate.py` or `gate/` on PYTHONPATH can't take
the package's place.
"""

import sys
from pathlib import Path


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import gate  # noqa: F401

    del sys.path[0]
    from gate.cli import main as run_command

    run_command()
