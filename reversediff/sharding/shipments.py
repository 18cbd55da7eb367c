"""Pickles for workers, across which each Param and each class remains one object.

A shipment has a parcel for each shard, and a manifest of what they have in common. A parcel refers
to a Param by its place in that list, so a worker has one copy however many shards it holds, and a
call needs to send only the new values.
"""

import io
import operator
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import zip_longest
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np
from distributed import Future

from reversediff.errors import ImpureFunctionError, ReverseDiffError
from reversediff.primitives.core import Array
from reversediff.sharding.imports import GENERATORS, UNKNOWN, Digest, Imports, module_of
from reversediff.tracked.param import Param


@dataclass(frozen=True)
class Parcel:
    """One pickle. Its arrays lie outside it, so that opening it does not copy them."""

    pickled: bytes
    buffers: list[bytearray]

    @property
    def size(self) -> int:
        return len(self.pickled) + sum(map(len, self.buffers))


class Common:
    """The objects that the parcels of one shipment refer to, as one process holds them.

    Args:
        names: Every name that the shipment's code mentions.
        classes: The attributes of each class that came by value.
    """

    def __init__(
        self, objects: list[Any], names: Iterable[str], classes: dict[type, dict[str, Any]]
    ) -> None:
        self._objects, self._classes = objects, classes
        self.imports = imports = Imports(filter(_is_imported, objects), names)
        found = [*objects, *imports.found]
        self._params = [item for item in found if isinstance(item, Param)]
        self._generators = [item for item in found if isinstance(item, GENERATORS)]

    def opened(self, parcel: Parcel, results: Sequence[Any] = ()) -> Any:
        """The value in a parcel, given the results of its futures."""
        reader = _Reader(io.BytesIO(parcel.pickled), buffers=parcel.buffers)
        reader.objects = [*self._objects, *reversed(results)]
        return reader.load()

    def values(self) -> list[Array]:
        """What the Params hold now, as `in_use` takes it in another process."""
        return [np.array(array) for array in self._arrays()]

    def _arrays(self) -> Iterator[Array]:
        for param in self._params:
            yield param.value
            if "grad" in self.imports.names:
                yield param.grad

    @contextmanager
    def in_use(self, values: Sequence[Array]) -> Iterator[None]:
        """Around a call of the function, at these values of the Params."""
        for array, value in zip(self._arrays(), values, strict=True):
            array[...] = value
        # cloudpickle keeps one class for each original, and any pickle of it redefines that class.
        for kind, attributes in self._classes.items():
            _redefine(kind, attributes)
        before = cloudpickle.dumps(self._generators)
        yield
        if cloudpickle.dumps(self._generators) != before:
            raise ImpureFunctionError(
                "The function of a ShardedTape draws from a random generator, of which every "
                "worker has a copy, so they would all draw the same numbers. Make a generator for "
                "each shard on its worker, and pass it in the shard's future."
            )


# What each process has opened, for as long as a shard there needs it.
_opened = WeakValueDictionary[tuple[int, str], Common]()
_opening = threading.Lock()


@dataclass(frozen=True)
class Manifest:
    """How to make a shipment's `Common` in another process."""

    key: str
    parcel: Parcel
    names: frozenset[str]
    digests: list[Digest]

    def opened(self) -> Common:
        with _opening:
            if (common := _opened.get(key := (os.getpid(), self.key))) is None:
                _opened[key] = common = self._unpacked()
            return common

    def _unpacked(self) -> Common:
        reader = pickle.Unpickler(io.BytesIO(self.parcel.pickled), buffers=self.parcel.buffers)
        _, (objects, attributes) = reader.load(), reader.load()
        classes = {
            kind: {name: value for name, value in vars(kind).items() if name in names}
            for kind, names in attributes
        }
        common = Common(objects, self.names, classes)
        for sent, own in zip_longest(self.digests, common.imports.digests):
            module, name, digest = sent or own
            if sent != own and digest != UNKNOWN:
                raise ReverseDiffError(
                    f"The workers import {module} for themselves, and their {module}.{name} is not "
                    f"the same as yours. Call cloudpickle.register_pickle_by_value({module}) to "
                    "send them yours, or pass the value in the shards."
                )
        return common


class Shipment:
    """Some values, pickled as they are now.

    Attributes:
        parcels: For each value its parcel, and the futures that it holds.
    """

    def __init__(self, values: Iterable[Any]) -> None:
        self._objects: list[Any] = []
        self._places: dict[int, int] = {}
        self._names: set[str] = set()
        self.parcels = [self._with_futures(value) for value in values]
        # Writing a class finds the Params of its methods. The second list is only references.
        writer = _Writer(self._note)
        writer.dump(list(self._objects))
        sent = [item for item in self._objects if isinstance(item, type) and not _is_imported(item)]
        writer.dump((list(self._objects), [(kind, set(vars(kind))) for kind in sent]))
        # Workers that are threads of this process use the originals.
        key = uuid.uuid4().hex
        self.common = _opened[os.getpid(), key] = Common(self._objects, self._names, {})
        digests = self.common.imports.digests
        self.manifest = Manifest(key, writer.parcel(), frozenset(self._names), digests)

    def packed(self, value: Any) -> Parcel:
        """A later value, which adds nothing to the manifest."""
        writer = _Writer(lambda item: self._places.get(id(item)))
        writer.dump(value)
        return writer.parcel()

    def _with_futures(self, value: Any) -> tuple[Parcel, list[Any]]:
        futures: list[Any] = []

        def reference(item: Any) -> int | None:
            if isinstance(item, Future):
                futures.append(item)
                return -len(futures)
            self._note(item)
            return self._places.get(id(item))

        writer = _Writer(reference)
        writer.dump(value)
        return writer.parcel(), futures

    def _note(self, item: Any) -> None:
        if isinstance(item, CodeType):
            self._names.update(item.co_names)
        elif id(item) not in self._places and _is_common(item):
            self._places[id(item)] = len(self._objects)
            self._objects.append(item)


class _Writer(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that asks `reference` for a number to write in place of each object."""

    def __init__(self, reference: Callable[[Any], int | None]) -> None:
        self.persistent_id = reference
        self._file, self._buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        super().__init__(self._file, buffer_callback=self._buffers.append)

    def parcel(self) -> Parcel:
        return Parcel(self._file.getvalue(), [bytearray(each.raw()) for each in self._buffers])


class _Reader(pickle.Unpickler):
    objects: list[Any]

    def persistent_load(self, index: int) -> Any:
        return self.objects[index]


def _is_common(item: Any) -> bool:
    if isinstance(item, type):
        return module_of(item) is not None
    return isinstance(item, (Param, *GENERATORS)) or _is_imported(item)


def _is_imported(item: Any) -> bool:
    """Whether this is the user's, and cloudpickle will write only its name."""
    if (module := module_of(item)) is None:
        return False
    by_value = cloudpickle.list_registry_pickle_by_value()
    if any(f"{module.__name__}.".startswith(f"{name}.") for name in by_value):
        return False
    if isinstance(item, ModuleType):
        return True
    with suppress(AttributeError, KeyError):
        home = item.__module__
        return (
            home != "__main__" and operator.attrgetter(item.__qualname__)(sys.modules[home]) is item
        )
    return False


def _redefine(kind: type, attributes: dict[str, Any]) -> None:
    for name in vars(kind).keys() - attributes.keys():
        # Another thread may have been first.
        with suppress(AttributeError):
            delattr(kind, name)
    for name, value in attributes.items():
        if vars(kind).get(name, kind) is not value:
            setattr(kind, name, value)
