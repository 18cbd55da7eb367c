"""The `device` keyword. Nothing of the drivers or the printer is loaded until one is named."""

from typing import TYPE_CHECKING, Any

from reversediff.loading import load_whole

if TYPE_CHECKING:
    from reversediff.engine.offloading import Offload


def checked_device(name: str) -> str:
    """It must be there to be used."""
    if name not in ("cpu", "opencl", "cuda"):
        raise ValueError(f"expected device to be 'cpu', 'opencl' or 'cuda', got {name!r}")
    offload_to(name, ())
    return name


def offload_to(device: str, given: Any) -> "Offload | None":
    if device == "cpu":
        return None
    load_whole("reversediff.engine.offloading")
    from reversediff.engine.offloading import Offload

    return Offload(device, given)
