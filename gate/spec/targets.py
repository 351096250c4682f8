"""The spec's backends on its devices, and which of them a model gets."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..records import Backend, Device, OutputRule
from .keys import DEVICE, correctness
from .keys.backends import BACKEND, backend_options
from .references import check_files
from .syntax.containers import Settings
from .syntax.document import Document, suggest

_KEYS_OF_ONE_DEVICE = {"pjrt_device": "xla", "tf32": "cuda"}


class Target(NamedTuple):
    """A backend on a device, with the thresholds that apply there."""

    device: Device
    backend: Backend
    thresholds: dict[str, Any]
    outputs: tuple[OutputRule, ...]


def read_targets(spec: Settings, document: Document) -> Iterator[Target]:
    for label, settings in (spec["devices"] or {"cpu": Settings(DEVICE.keys)}).items():
        device_name, _, index = label.partition(":")
        device = Device(
            device_name,
            threads=settings["threads"],
            python=settings["python"],
            optional=settings["optional"],
            base_python=settings["base_python"],
            dedicated=settings["dedicated"],
            base_device={"cpu": None, "xla": "cpu"}.get(device_name, settings["base_device"]),
            pjrt_device=settings["pjrt_device"] and settings["pjrt_device"].upper(),
            tf32=settings["tf32"],
            index=int(index) if index.isdecimal() else None,
        )
        for key, owner in _KEYS_OF_ONE_DEVICE.items():
            if key in settings.entries and device_name != owner:
                cause = f"`{key}` only applies to `{owner}`. Remove it."
                document.report(settings.entries[key].key, f"devices.{label}: {cause}")
        usual = {"lazy" if device_name == "xla" else "inductor": Settings(BACKEND.keys)}
        for name, variant in (settings["backends"] or usual).items():
            where = f"devices.{label}.backends.{name}"
            check_files(variant, "use", where, document)
            backend = Backend(
                name, variant["use"] or name, backend_options(variant), variant["optional"]
            )
            thresholds = thresholds_in(spec) | thresholds_in(settings) | thresholds_in(variant)
            yield Target(
                device, backend, thresholds, correctness.output_rules(variant, where, document)
            )


def thresholds_in(settings: Settings) -> dict[str, Any]:
    return dict(settings["thresholds"].given) if settings["thresholds"] else {}


def choose(targets: list[Target], model: Settings, where: str, document: Document) -> list[Target]:
    def narrow(key: str, names: list[str], owner: str) -> list[Target]:
        wanted = model[key] or names
        for name in wanted:
            if name not in names:
                hint = suggest(name, dict.fromkeys(names))
                cause = f"`{name}` is not among the {key} of {owner}. {hint}"
                document.report(model.entries[key].value, f"{where}.{key}: {cause}")
        return [t for t, name in zip(targets, names, strict=True) if name in wanted] or targets

    targets = narrow("devices", [target.device.label for target in targets], "this spec")
    if "backends" not in model.keys:
        return targets
    return narrow("backends", [target.backend.name for target in targets], "this model's devices")
