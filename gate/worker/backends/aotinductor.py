"""The `aotinductor` backend: the exported program is compiled, packaged, and loaded again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from . import toolchain
from .exported import Exported


class AotInductor(Exported):
    file_name = "model.pt2"
    shares_generator = True
    preload = staticmethod(toolchain.preload)
    require = staticmethod(toolchain.require)

    def save(self, file: Path) -> None:
        options = dict(self.case.backend.options.get("options", {}))
        program = self.flat.export()
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(file), inductor_configs=options
        )

    def load(self, file: Path) -> None:
        self._package = torch._inductor.aoti_load_package(str(file))

    def run(self, tensors: Sequence[torch.Tensor]) -> Any:
        return self._package(*tensors)
