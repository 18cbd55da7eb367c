"""A gradient summed over shards of data that stay on Dask's workers."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from reversediff.api.gradient_tape import GradientTape
from reversediff.api.one_call import delivered
from reversediff.engine.calls import Call, Function, as_arguments
from reversediff.recording.structures.trees import flatten, input_leaf

try:
    import distributed
except ModuleNotFoundError as error:
    error.add_note("reversediff.distributed needs Dask: pip install 'reversediff[dask]'")
    raise

__all__ = ["ShardedTape"]

# How many seconds to wait for a result before asking whether its worker is still alive.
_PATIENCE = 0.5

# A shard that kills every worker it is given must not be retried for ever.
_ATTEMPTS = 5


class _Shard:
    """One shard and its tape, as a worker holds them."""

    def __init__(self, f: Function, x: Any, data: Any) -> None:
        self.data = as_arguments(data)
        self.tape = GradientTape(f, x, self.data)

    def value(self, x: Any) -> Any:
        return self.tape.value(x, *self.data)

    def value_and_gradient(self, x: Any) -> Any:
        return self.tape.value_and_gradient(x, *self.data)


class ShardedTape:
    """The sum of `f(x, *shard)` over shards, each recorded and replayed on a Dask worker.

    Only `x` and the gradients travel. The sum is taken in the order of the shards, and a shard
    whose worker dies is rebuilt on another.

    Args:
        f: A scalar function written in NumPy.
        x: An example input, or its shape.
        shards: For each shard a tuple of arguments, or a future of one. Shards may differ in
            length. The scheduler keeps a copy of plain data in case a worker is lost, so make
            large shards on the workers with `client.submit`, and pass the futures.
        client: A `dask.distributed.Client`.
    """

    def __init__(self, f: Function, x: Any, shards: Iterable[Any], client: Any) -> None:
        if not (shards := list(shards)):
            raise ValueError("expected at least one shard, got none")
        self._client = client
        self._shards = []
        client.wait_for_workers(1)
        workers = sorted(client.nthreads())
        for index, shard in enumerate(shards):
            # Dask puts a task beside the futures it uses. Plain data is dealt out in turn.
            home = {"workers": workers[index % len(workers)], "allow_other_workers": True}
            placement = {} if distributed.futures_of(shard) else home
            build = partial(_Shard, f, x)
            self._shards.append(client.submit(build, shard, pure=False, **placement))
        self._homes = self._find_homes()

    def value(self, x: Any) -> Any:
        """The sum of `f(x, *shard)`."""
        return sum(self._on_each_shard(partial(_Shard.value, x=x)))

    def value_and_gradient(self, x: Any, *, out: Any = None) -> tuple[Any, Any]:
        """The sum and its gradient, which has the form of `x` and fills `out` if given."""
        results = self._on_each_shard(partial(_Shard.value_and_gradient, x=x))
        parts = [flatten(gradient, input_leaf)[0] for _, gradient in results]
        totals = [reduce(np.add, terms) for terms in zip(*parts, strict=True)]
        return sum(value for value, _ in results), delivered(Call(x), totals, out)

    def gradient(self, x: Any, *, out: Any = None) -> Any:
        """The gradient of the sum."""
        return self.value_and_gradient(x, out=out)[1]

    def _find_homes(self) -> list[Sequence[str]]:
        """The workers that hold each shard, once the scheduler has built any that are missing."""
        while True:
            distributed.wait(self._shards)
            for shard in self._shards:
                if shard.status == "error":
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
