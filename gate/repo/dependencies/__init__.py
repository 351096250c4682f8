"""Reads what a tree's files say that it depends on, without running any of them.

declared.py      the records that every reader gives
reading.py       finds the files, and hands each to its reader
requirements.py  pip's requirements files, and the pins in workflows
pyproject.py     pyproject.toml, with uv's and Poetry's tables
setuptools.py    setup.py and setup.cfg
locks.py         the lock files of uv, Poetry, PDM and Pipenv, and pylock.toml
recipes.py       Dockerfiles and conda's files, which uv can't install from
"""

from .declared import Declared, Dependency
from .reading import may_declare, read_declared
from .recipes import changed_recipes

__all__ = ["Declared", "Dependency", "changed_recipes", "may_declare", "read_declared"]
