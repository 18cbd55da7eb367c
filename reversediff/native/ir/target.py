"""What a program may rely on where it runs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.native.ir.expressions import Expr
from reversediff.primitives.core import BOOL, DType
from reversediff.sites import Site


class Target(NamedTuple):
    """The default is this process.

    Attributes:
        has_libraries: Whether it can call BLAS, LAPACK, NumPy, SciPy and Python.
        statuses: A positive number for each site that can fail. A run then reports the greatest
            that did, and may have spoilt its outputs. Otherwise it reports only a flag.
    """

    has_libraries: bool = True
    statuses: Mapping[Site | None, int] | None = None

    @property
    def status_type(self) -> DType:
        return BOOL if self.statuses is None else np.dtype(np.int32)

    def status(self, has_failed: Expr) -> Expr:
        if self.statuses is None:
            return has_failed
        pool = has_failed.pool
        return has_failed.select(pool.constant(self.statuses[pool.site], self.status_type), 0)


HOST = Target()


class NeedsLibrary(Exception):
    """The target cannot compute `node`."""

    node: Node | None = None
