"""The `export` backend: `torch.export`'s program is saved, loaded, and run without a compiler."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .exported import Exported


class Export(Exported):
    file_name = "model.pt2"
    shares_generator = True

    def save(self, file: Path) -> None:
        torch.export.save(self.flat.export(), file)

    def load(self, file: Path) -> None:
        self._module = torch.export.load(file).module()
        self.weights = self._module  # an ordinary module, whose memory torch can see

    def run(self, tensors: Sequence[torch.Tensor]) -> Any:
        return self._module(*tensors)
