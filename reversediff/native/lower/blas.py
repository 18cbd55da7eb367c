"""Which matrix products are left to BLAS."""

import math

from reversediff.graph.nodes import Node
from reversediff.native.host import vector_lanes
from reversediff.native.ir.target import Target

# BLAS first copies both factors into panels, which pays only if it then uses each many times.
_THINNEST_FOR_BLAS = 49

# Factors that stay in the cache need no copies. BLAS takes 1.15 times as long on `attention`.
_LARGEST_OWN_PRODUCT = 1 << (21 if vector_lanes() >= 4 else 17)


def uses_blas(node: Node, target: Target) -> bool:
    lengths = (*node.shape[-2:], node.operands[0].shape[-1])
    is_large = min(lengths) >= _THINNEST_FOR_BLAS and math.prod(lengths) > _LARGEST_OWN_PRODUCT
    return target.has_libraries and node.dtype.kind == "f" and is_large
