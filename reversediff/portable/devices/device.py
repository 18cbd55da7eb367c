"""What a driver must offer."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

from reversediff.errors import ReverseDiffError
from reversediff.portable.text.dialects import Dialect
from reversediff.primitives.core import Array, Spec, Value

# The driver's own: some bytes of a device's memory, and a compiled kernel.
Block: TypeAlias = Any
Function: TypeAlias = Any

# Work items go in groups of this many, which on a GPU step together.
GROUP = 64


class Device(ABC):
    """One device, and a queue whose commands run in order.

    Attributes:
        memory, largest_block: In bytes.
        lanes: How many work items of a batch should read neighbouring addresses.
        work_items: How many keep it busy.
        out_of_memory: What its commands raise when there is too little.
    """

    name: str
    dialect: Dialect
    memory: int
    largest_block: int
    lanes: int
    work_items: int
    out_of_memory: tuple[type[Exception], ...]

    @classmethod
    @abstractmethod
    def default(cls) -> Self:
        """Raises ReverseDiffError if there is none that will do."""

    @classmethod
    @abstractmethod
    def holding(cls, value: Any) -> Self | None:
        """The device that an array is on, or None if it is no array of this driver's."""

    @abstractmethod
    def compile(self, text: str) -> Callable[[str], Function]:
        """Its kernels, by name."""

    @abstractmethod
    def launch(
        self, kernel: Function, groups: int, group: int, arguments: Sequence[Any]
    ) -> None: ...

    @abstractmethod
    def allocate(self, size: int) -> Block: ...

    @abstractmethod
    def write(self, block: Block, offset: int, array: Value) -> None:
        """From an array in C order, on the host or here. It is not empty."""

    @abstractmethod
    def read(self, block: Block, offset: int, spec: Spec, *, stay: bool) -> Value:
        """Into a new array: here if it is to `stay`, and otherwise on the host."""

    @abstractmethod
    def upload(self, array: Array) -> Value: ...

    @abstractmethod
    def download(self, array: Value) -> Array: ...

    def beside(self, array: Value, given: Value) -> Value:
        """A finished array of ours, fit to be used with one that the user gave."""
        return array


_opened_by: dict[str, int] = {}


def require_unforked(driver: str) -> None:
    """A driver's threads do not survive a fork, and the child would wait for them for ever."""
    if _opened_by.setdefault(driver, os.getpid()) != os.getpid():
        raise ReverseDiffError(
            f"This process is a fork of one that had used {driver}, which it cannot use again.\n"
            'Start workers with the "spawn" method, or give them a tape with device="cpu".'
        )
