"""Opens the device that a spec names, through the class that serves it."""

from dataclasses import replace

from ...records import Device
from .accelerator import Accelerator
from .base import Hardware
from .xla import Xla

# Any other name is taken for an `Accelerator`.
_DEVICES: dict[str, type[Hardware]] = {"cpu": Hardware, "xla": Xla}


def preload(settings: Device) -> None:
    """Imports a device's libraries, without touching the device."""
    _class_for(settings).preload()


def open_device(settings: Device) -> Hardware:
    """Returns the device, ready for use. Raises `CaseFailed` if this machine doesn't have it."""
    return _class_for(settings).open(settings)


def open_base(hardware: Hardware) -> Hardware:
    """Returns where the eager reference runs: on the spec's `base_device`, or else `hardware`."""
    name = hardware.settings.base_device
    if not name:
        return hardware
    return open_device(replace(hardware.settings, name=name, base_device=None))


def _class_for(settings: Device) -> type[Hardware]:
    return _DEVICES.get(settings.name, Accelerator)
