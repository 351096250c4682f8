"""The command line. `entry.py` is where it starts, and each command has a file of its name.

The `check-` commands share `checks.py`. `options.py` holds common arguments, `ending.py` signals
and exit codes, and `container.py` the duties inside a container.
"""

from .entry import main, torchgate

__all__ = ["main", "torchgate"]
