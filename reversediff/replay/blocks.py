"""The steps that take a chain through its rows, one block after another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from reversediff.graph.nodes import Node
from reversediff.primitives.core import Array, Spec
from reversediff.primitives.in_place import Borrow
from reversediff.primitives.movement import add_window, strided, window
from reversediff.primitives.reductions import Reduction
from reversediff.replay.chains import Chain, is_cut, is_total
from reversediff.replay.pool import Pool
from reversediff.replay.steps import Step, compute_steps, fold_step


def block_steps(chain: Chain, arrays: Mapping[Node, Array], pool: Pool) -> list[Step]:
    """`arrays` has what the chain reads, and a whole array for each link that it keeps."""
    height = chain.rows_in_a_block
    blocks = (slice(top, min(top + height, chain.rows)) for top in range(0, chain.rows, height))
    with pool.lending() as borrow:
        scratch = _scratch(chain, height, borrow)
        return [step for rows in blocks for step in _block(chain, rows, arrays, scratch, pool)]


def _block(
    chain: Chain,
    rows: slice,
    arrays: Mapping[Node, Array],
    scratch: Mapping[Node, Array],
    pool: Pool,
) -> Iterator[Step]:
    height = rows.stop - rows.start
    parts: dict[Node, Array] = {}

    def part(operand: Node, reader: Node) -> Array:
        if operand in parts:
            return parts[operand]
        return arrays[operand][rows] if is_cut(operand, reader) else arrays[operand]

    for node in chain.links:
        primitive = node.primitive
        if primitive is window:
            base, offset = node.operands
            shape = height, *node.shape[1:]
            parts[node] = strided(parts[base], int(arrays[offset]), shape, node.params["strides"])
            continue
        if primitive is add_window:
            _, offset, values = node.operands
            place = strided(arrays[node], int(arrays[offset]), values.shape, node.params["strides"])
            yield fold_step(np.add, place[rows], part(values, node), node)
            continue
        operands = [part(operand, node) for operand in node.operands]
        if not is_total(node):
            parts[node] = scratch[node][:height] if node in scratch else arrays[node][rows]
            yield from compute_steps(node, parts[node], operands, pool)
        elif not rows.start:
            yield from compute_steps(node, arrays[node], operands, pool)
        else:
            assert isinstance(primitive, Reduction)
            yield from compute_steps(node, scratch[node], operands, pool)
            yield fold_step(primitive.ufunc, arrays[node], scratch[node], node)


def _scratch(chain: Chain, height: int, borrow: Borrow) -> dict[Node, Array]:
    """One block's buffers: for the links that are not kept, and for its share of each total."""
    links = chain.links
    last_readers = {links[x]: node for node in links for x in node.operands if x in links}
    scratch: dict[Node, Array] = {}
    free: dict[Spec, list[Array]] = defaultdict(list)
    for node in links:
        read = [x for x in node.operands if x in links]
        owners = dict.fromkeys(links[x] for x in read)
        dying = [x for x in owners if x in scratch and last_readers[x] is node]
        # A ufunc may overwrite what it reads, unless it reads that through a view.
        if isinstance(node.primitive.evaluate, np.ufunc) and all(links[x] is x for x in read):
            while dying:
                free[dying[-1].spec].append(scratch[dying.pop()])
        if is_total(node):
            scratch[node] = borrow(node.spec)
        elif links[node] is node and node not in chain.kept:
            spare, spec = free[node.spec], Spec((height, *node.shape[1:]), node.dtype)
            scratch[node] = spare.pop() if spare else borrow(spec)
        for operand in dying:
            free[operand.spec].append(scratch[operand])
    return scratch
