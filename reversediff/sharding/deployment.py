"""A function and its shards as they were at one moment, placed on Dask's workers."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from distributed import Future

from reversediff.api.gradient_tape import GradientTape
from reversediff.engine.calls import Function, as_arguments
from reversediff.primitives.core import Array
from reversediff.recording.structures.leaves import input_leaf
from reversediff.recording.structures.trees import flatten
from reversediff.sharding.shipments import Manifest, Parcel, Shipment

# How many seconds to wait for a result before asking whether its worker is still alive.
_PATIENCE = 0.5

# A shard that kills every worker it is given must not be retried for ever.
_ATTEMPTS = 5


class Shard:
    """One shard and its tape, as a worker holds them.

    Args:
        values: Those of the Params.
        results: Those of the futures in the parcel.
    """

    def __init__(
        self, manifest: Manifest, parcel: Parcel, values: Sequence[Array], *results: Any
    ) -> None:
        self._recipe = manifest, parcel, values, *results
        self._common, self._size = manifest.opened(), parcel.size
        f, x, data = self._common.opened(parcel, results)
        self._data = as_arguments(data)
        with self._common.in_use(values):
            self._tape = GradientTape(f, x, self._data)

    def __reduce__(self) -> Any:
        # Dask pickles what it spills or moves, which would part the tape from the worker's Params.
        return Shard, self._recipe

    def __sizeof__(self) -> int:
        # Dask has counted the results of futures already.
        return self._size

    def value(self, x: Parcel, values: Sequence[Array]) -> Any:
        point = self._common.opened(x)
        with self._common.in_use(values):
            return self._tape.value(point, *self._data)

    def value_and_gradient(self, x: Parcel, values: Sequence[Array]) -> tuple[Any, list[Any]]:
        point = self._common.opened(x)
        with self._common.in_use(values):
            value, gradient = self._tape.value_and_gradient(point, *self._data)
        return value, flatten(gradient, input_leaf)[0]


def _held_here(value: Any) -> Iterator[Any]:
    """The parts of some shards, less their futures, which lead to a client that never rests."""
    if isinstance(value, tuple):
        for item in value:
            yield from _held_here(item)
    elif not isinstance(value, Future):
        yield value


class Deployment:
    """The client's side of a `Shard` for each of `shards`.

    Attributes:
        is_current: Tells whether the workers' copies still match what they were made from.
    """

    def __init__(self, f: Function, x: Any, shards: Collection[Any], client: Any) -> None:
        if not len(shards):
            raise ValueError("expected at least one shard, got none")
        self._client = client
        self._shipment = shipment = Shipment((f, x, shard) for shard in shards)
        self.is_current = shipment.common.imports.watch(f, *_held_here(tuple(shards)))
        self._shards = []
        client.wait_for_workers(1)
        workers, values = sorted(client.nthreads()), shipment.common.values()
        for index, (parcel, futures) in enumerate(shipment.parcels):
            # Dask puts a task beside the futures it uses. Plain data is dealt out in turn.
            home = {"workers": workers[index % len(workers)], "allow_other_workers": True}
            build = partial(Shard, shipment.manifest, parcel, values)
            placement = {} if futures else home
            self._shards.append(client.submit(build, *futures, pure=False, **placement))
        shipment.parcels.clear()
        self._homes = self._find_homes()

    def evaluate(self, method: Function, x: Any) -> list[Any]:
        """What a method of `Shard` gives for each shard."""
        task = partial(method, x=self._shipment.packed(x), values=self._shipment.common.values())
        return self._on_each_shard(task)

    def _find_homes(self) -> list[Sequence[str]]:
        """The workers that hold each shard, once the scheduler has built any that are missing."""
        while True:
            for shard in self._shards:
                # `distributed.wait` would use the default client.
                if shard.exception() is not None or shard.cancelled():
                    shard.result()
            holders = self._client.who_has(self._shards)
            if all(homes := [holders.get(shard.key) for shard in self._shards]):
                return homes

    def _on_each_shard(self, task: Function) -> list[Any]:
        for _ in range(_ATTEMPTS):
            # Pinning each task stops the scheduler from moving its shard to an idle worker.
            futures = [
                self._client.submit(task, shard, workers=home, pure=False)
                for shard, home in zip(self._shards, self._homes, strict=True)
            ]
            if (results := self._gathered(futures)) is not None:
                return results
            self._client.cancel(futures)
            self._homes = self._find_homes()
        raise RuntimeError(f"workers died in each of {_ATTEMPTS} attempts at this one evaluation")

    def _gathered(self, futures: Sequence[Any]) -> list[Any] | None:
        """The results, or None if one of them is pinned to a worker that has gone."""
        results: list[Any] = []
        while len(results) < len(futures):
            future = futures[len(results)]
            try:
                results.append(future.result(timeout=_PATIENCE))
            except TimeoutError:
                if future.status == "error":
                    future.result()
                alive = self._client.nthreads().keys()
                if any(alive.isdisjoint(home) for home in self._homes):
                    return None
        return results
