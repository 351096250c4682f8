"""Gives a checked-out commit a Python with what that commit asks for, apart from the user's.

That Python is a *layer*: a virtual environment that holds the packages which differ, and links to
all the others where the user has them.

provider.py    the entry point, which gives a case's side its Python or says why it can't
inventory.py   what a Python has installed
needs.py       which packages the commit would have had otherwise
builder.py     installs those, and has the commit's extensions built
extensions.py  finds and builds compiled extensions
layers.py      makes layers, and keeps them in a cache
links.py       fills a layer with links to another Python's packages
tools.py       runs uv and the spec's own command
indexes.py     hands pip's settings for indexes on to uv
"""

from .inventory import Inventory, upgrades_between
from .provider import Environments

__all__ = ["Environments", "Inventory", "upgrades_between"]
