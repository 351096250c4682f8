"""Inductor's C++ toolchain, which both the `inductor` and the `aotinductor` backend need.

Inductor is imported inside the functions, since that takes seconds and other backends don't use it.
"""

import functools

from ...records import ModelCase, Status
from ..process.failures import CaseFailed


@functools.cache
def preload() -> None:
    """Imports Inductor and fills its in-memory caches, which forked workers then inherit."""
    from torch._inductor import codecache, compile_fx, cpu_vec_isa  # noqa: F401

    codecache.torch_key()  # hashes torch's source files
    cpu_vec_isa.pick_vec_isa()  # builds and runs a probe per instruction set


def require(case: ModelCase) -> None:
    """Raises CaseFailed if the case runs on the CPU and there is no C++ compiler."""
    from torch._inductor import cpp_builder, exc

    if case.device.name != "cpu":
        return
    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler as error:
        cause = "Inductor finds no C++ compiler. Run the likes of `apt-get install g++`, or set CXX"
        raise CaseFailed(Status.UNAVAILABLE, cause) from error
