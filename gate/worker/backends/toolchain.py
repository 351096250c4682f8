"""What Inductor needs of the machine."""

import functools

from ...records import ModelCase, Status
from ..process.failures import CaseFailed


@functools.cache
def preload() -> None:
    from torch._inductor import codecache, compile_fx, cpu_vec_isa  # noqa: F401

    codecache.torch_key()
    cpu_vec_isa.pick_vec_isa()  # builds and runs a probe per instruction set


def require(case: ModelCase) -> None:
    from torch._inductor import cpp_builder, exc

    try:
        if case.device.name == "cpu":
            cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler as error:
        cause = "Inductor finds no C++ compiler. Run the likes of `apt-get install g++`, or set CXX"
        raise CaseFailed(Status.UNAVAILABLE, cause) from error
