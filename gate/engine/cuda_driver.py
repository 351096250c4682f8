"""Prints, as JSON, the cards that CUDA's driver shows a process, in CUDA's own order.

`nvidia-smi` can't tell that: it lists cards by their place on the bus, where CUDA by default puts
the fastest first. This runs as a script, so that the controller never loads the driver. It opens no
context, so it takes no card away from a worker.
"""

import ctypes
import json
import uuid

# These three are from `cuda.h`.
_COMPUTE_MODE = 20  # CU_DEVICE_ATTRIBUTE_COMPUTE_MODE
_EXCLUSIVE_PROCESS = 3  # CU_COMPUTEMODE_EXCLUSIVE_PROCESS
_UUID_BYTES = 16
_TEXT_BYTES = 256  # the room that `cudaDeviceProp` has for a name


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    count = ctypes.c_int()
    _check(driver.cuInit(0))
    _check(driver.cuDeviceGetCount(ctypes.byref(count)))
    print(json.dumps([_describe(driver, ordinal) for ordinal in range(count.value)]))


def _describe(driver: ctypes.CDLL, ordinal: int) -> dict[str, object]:
    """Returns the fields of a `Card`."""
    device = ctypes.c_int()
    mode = ctypes.c_int()
    name = ctypes.create_string_buffer(_TEXT_BYTES)
    address = ctypes.create_string_buffer(_TEXT_BYTES)
    identity = ctypes.create_string_buffer(_UUID_BYTES)
    _check(driver.cuDeviceGet(ctypes.byref(device), ordinal))
    _check(driver.cuDeviceGetName(name, _TEXT_BYTES, device))
    _check(driver.cuDeviceGetPCIBusId(address, _TEXT_BYTES, device))
    _check(driver.cuDeviceGetUuid_v2(identity, device))  # of a MIG instance, its own
    _check(driver.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, device))
    return {
        "name": name.value.decode(),
        "address": address.value.decode(),
        "uuid": str(uuid.UUID(bytes=identity.raw)),
        "is_exclusive": mode.value == _EXCLUSIVE_PROCESS,
    }


def _check(status: int) -> None:
    if status:
        raise SystemExit(f"CUDA's driver gave the error {status}")


if __name__ == "__main__":
    main()
