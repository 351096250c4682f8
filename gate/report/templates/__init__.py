"""The Jinja templates of the files that torchgate writes, and `filling.py`, which fills them.

`convert/` has each backend's part of `reproducer.py.jinja`, the script that `explain` writes.
"""

from .filling import Code, render

__all__ = ["Code", "render"]
