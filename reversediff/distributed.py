"""A gradient summed over shards of data that stay on Dask's workers."""

from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from reversediff.api.one_call import delivered
from reversediff.engine.calls import Call, Function

try:
    from reversediff.sharding.deployment import Deployment, Shard
except ModuleNotFoundError as error:
    error.add_note("reversediff.distributed needs Dask: pip install 'reversediff[dask]'")
    raise

__all__ = ["ShardedTape"]


class ShardedTape:
    """The sum of `f(x, *shard)` over shards, each recorded and replayed on a Dask worker.

    Only `x`, the values of Params and the gradients travel. The sum is taken in the order of the
    shards, and a shard whose worker dies is rebuilt on another. If anything else that `f` reads
    has changed, or a shard of plain data has, the function and the shards are sent again.

    Args:
        f: A scalar function written in NumPy.
        x: An example input, or its shape.
        shards: For each shard a tuple of arguments, or a future of one. Shards may differ in
            length. Plain data is copied, and compared with its copy at each call, so make large
            shards on the workers with `client.submit`, and pass the futures.
        client: A `dask.distributed.Client`.
    """

    def __init__(self, f: Function, x: Any, shards: Iterable[Any], client: Any) -> None:
        self._deploy = partial(Deployment, f, x, list(shards), client)
        self._deployment = self._deploy()

    def _evaluate(self, method: Function, x: Any) -> list[Any]:
        if not self._deployment.is_current():
            self._deployment = self._deploy()
        return self._deployment.evaluate(method, x)

    def value(self, x: Any) -> Any:
        """The sum of `f(x, *shard)`."""
        return sum(self._evaluate(Shard.value, x))

    def value_and_gradient(self, x: Any, *, out: Any = None) -> tuple[Any, Any]:
        """The sum and its gradient, which has the form of `x` and fills `out` if given."""
        values, parts = zip(*self._evaluate(Shard.value_and_gradient, x), strict=True)
        totals = [reduce(np.add, terms) for terms in zip(*parts, strict=True)]
        return sum(values), delivered(Call(x), totals, out)

    def gradient(self, x: Any, *, out: Any = None) -> Any:
        """The gradient of the sum."""
        return self.value_and_gradient(x, out=out)[1]
