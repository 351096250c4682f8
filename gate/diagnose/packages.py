"""Finds, for `bisect`, which of a commit's upgrades brings a symptom.

Each trial runs that commit's code with its first few upgrades, and the rest held back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..engine.environments import Inventory
from ..engine.environments.layers import mix, python_in
from ..records import Upgrade


@dataclass(frozen=True)
class Steps:
    """The Pythons on the way from the parent's packages to the commit's, an upgrade at a time."""

    old: Inventory
    new: Inventory
    upgrades: Sequence[Upgrade]
    scratch: Path

    def python(self, step: int) -> str:
        """Returns the Python that has the first `step` upgrades."""
        prefix = self.scratch / str(step)
        held_back = {upgrade.name for upgrade in self.upgrades[step:]}
        return python_in(prefix) if prefix.exists() else mix(prefix, self.new, self.old, held_back)

    def describe(self, step: int) -> str:
        return f"up to {self.upgrades[step - 1]}" if step else "with no upgrade"
