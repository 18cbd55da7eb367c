"""Finding which write each read of a loop's array will see, so that the array need not be carried.

With `y[t] = a * y[t - 1] + y[t + 1]`, all three offsets move by one in each iteration:

    y[t - 1]    was written one iteration ago       a carried number
    y[t + 1]    has not been written yet            a row of the first `y`
    y[t]        is written once                     a row of a stack, put in `y` after the loop
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reversediff.graph.nodes import Graph, Node
from reversediff.passes.affine import Affine, AffineForms
from reversediff.primitives.core import PRIMITIVES, Array, Update
from reversediff.primitives.layout import Layout
from reversediff.primitives.movement import scatter_add, window, write_window

# A value that is needed later than this stays in its array.
_LONGEST_LAG = 16

# A longer read costs more to piece together from several sources than to take from its array.
_MOST_PIECED = 16

_NEVER = np.iinfo(np.int64).max


class Source(NamedTuple):
    """The elements `members` of a read are the elements `indices` of a write, `lag` iterations ago.

    With no write, they are still as they were before the loop.
    """

    write: Node | None
    lag: int
    members: Array
    indices: Array


class Addition(NamedTuple):
    """An update that only adds `term` to what was there."""

    update: Node
    term: Node
    is_negated: bool


def updates_of(body: Graph, index: int) -> list[Node] | None:
    """In order, the updates that make a carried array's next value, if nothing else sees them."""
    chain, node = [], body.outputs[index]
    while isinstance(node.primitive, Update) and node not in set(body.inputs):
        chain.append(node)
        node = node.operands[0]
    if node is not body.inputs[index] or not chain:
        return None
    versions = [node, *reversed(chain)]
    outputs = [x for k, x in enumerate(body.outputs) if k != index]
    for version, following in zip(versions, [*versions[1:], None], strict=True):
        users = (x for x in body.users[version] if x is not following and x.primitive is not window)
        is_repeated = following is not None and following.operands[2] is version
        if next(users, None) is not None or is_repeated or any(version is x for x in outputs):
            return None
    return versions[1:]


def _reads(body: Graph, updates: Sequence[Node]) -> dict[Node, int]:
    """Each read, with how many of the updates come before it."""
    versions = [updates[0].operands[0], *updates]
    return {x: k for k, v in enumerate(versions) for x in body.users[v] if x.primitive is window}


def additions(body: Graph, updates: Sequence[Node]) -> list[Addition] | None:
    """The updates as additions, if the array is read for nothing else."""
    found, reads = [], set(_reads(body, updates))
    for update in updates:
        base, offset, values = update.operands
        if update.primitive is scatter_add:
            found.append(Addition(update, values, False))
            continue
        is_sum = values.primitive in (PRIMITIVES["add"], PRIMITIVES["subtract"])
        if update.primitive is not write_window or not is_sum:
            return None
        old, term = values.operands
        is_same = old in reads and old.operands[0] is base and old.operands[1] is offset
        is_same = is_same and (old.spec, old.params["strides"]) == (
            values.spec,
            update.params["strides"],
        )
        is_seen = any(len(body.users[x]) > 1 or x in set(body.outputs) for x in (old, values))
        if not is_same or is_seen or term.dtype != old.dtype or term.dtype == bool:
            return None
        reads.remove(old)
        found.append(Addition(update, term, values.primitive is PRIMITIVES["subtract"]))
    return None if reads else found


def sources(
    body: Graph, updates: Sequence[Node], forms: AffineForms, length: int
) -> dict[Node, list[Source]] | None:
    """Where each read gets its elements, if that is the same in every iteration."""
    reads = _reads(body, updates)
    offsets = {node: forms.of(node.operands[1]) for node in (*updates, *reads)}
    if None in offsets.values() or any(x.primitive is not write_window for x in updates):
        return None
    known = {node: form for node, form in offsets.items() if form is not None}
    _, step, terms = known[updates[0]]
    if any(x.terms != terms for x in known.values()) or any(known[x].step != step for x in updates):
        return None
    places = {node: _positions(node, form) for node, form in known.items()}
    for a in updates if step else ():
        if any((_lags(places[a], places[b], step, 1)[0] < length).any() for b in updates):
            return None

    found = {}
    for read, before in reads.items():
        count = len(places[read])
        lag, which, index = np.full(count, _NEVER), np.full(count, -1), np.arange(count)
        for k, update in enumerate(updates):
            if known[read].step != step:
                if _may_meet(places[read], known[read].step, places[update], step, length):
                    return None
                continue
            lags, indices = _lags(places[read], places[update], step, int(k >= before))
            wins = (lags <= lag) & (lags < length)
            lag[wins], which[wins], index[wins] = lags[wins], k, indices[wins]
        if lag.max(initial=0, where=which >= 0) > _LONGEST_LAG:
            return None
        groups = np.unique(np.stack([which, lag]), axis=1).T.tolist()
        if len(groups) > 1 and count > _MOST_PIECED:
            return None
        members = [np.flatnonzero((which == k) & (lag == n)) for k, n in groups]
        found[read] = [
            Source(updates[k] if k >= 0 else None, n, own, index[own])
            for (k, n), own in zip(groups, members, strict=True)
        ]
    return found


def _positions(node: Node, offset: Affine) -> Array:
    shape = node.shape if node.primitive is window else node.operands[2].shape
    return Layout(offset.constant, shape, node.params["strides"]).positions().ravel()


def _lags(read: Array, written: Array, step: int, least: int) -> tuple[Array, Array]:
    """For each position, the fewest iterations since it was written, and by which element."""
    if not len(read) or not len(written):
        return np.full(len(read), _NEVER), np.zeros(len(read), np.int64)
    # Positions a whole number of steps apart become neighbours on one line.
    turns, lines = np.divmod(np.concatenate([read, written]), step or _NEVER)
    keys = np.unique(lines, return_inverse=True)[1] * (np.ptp(turns) + 2) + (turns - turns.min())
    order = np.argsort(keys[len(read) :])
    wanted = keys[: len(read)] + (least if step else 0)
    nearest = order[np.searchsorted(keys[len(read) :][order], wanted).clip(max=len(order) - 1)]
    lags = turns[len(read) :][nearest] - turns[: len(read)] + (0 if step else least)
    is_found = (lines[len(read) :][nearest] == lines[: len(read)]) & (lags >= least)
    return np.where(is_found, lags, _NEVER), nearest


def _may_meet(a: Array, a_step: int, b: Array, b_step: int, length: int) -> bool:
    (low, high), (other_low, other_high) = (
        (
            x.min(initial=_NEVER) + min(step * (length - 1), 0),
            x.max(initial=-1) + max(step * (length - 1), 0),
        )
        for x, step in ((a, a_step), (b, b_step))
    )
    return bool(low <= other_high and other_low <= high)
