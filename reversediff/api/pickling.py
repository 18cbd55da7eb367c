"""Recorded paths as bytes, for a copy of a tape in the same version of the library.

The bytes are opaque inside the tape's own pickle, so another version never has to parse them.
"""

import hashlib
import io
import pathlib
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from types import CodeType
from typing import Any

import numpy as np

import reversediff
from reversediff.engine.paths import Path
from reversediff.engine.programs import logger
from reversediff.graph.loops import LOOP
from reversediff.graph.nodes import CONSTANT, INPUT, Graph, Node
from reversediff.primitives.core import PRIMITIVES, Primitive, compact
from reversediff.primitives.registry import load_waiting

_STRUCTURAL = {primitive.name: primitive for primitive in (CONSTANT, INPUT, LOOP)}


def library_version() -> tuple[str, ...]:
    """What must be the same for a recording to mean what it did when it was pickled."""
    return reversediff.__version__, np.__version__, _digest_of_sources()


@cache
def _digest_of_sources() -> str:
    """An install from version control can change while its version number stays."""
    digest = hashlib.blake2b(digest_size=16)
    for file in sorted(pathlib.Path(reversediff.__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def dump_paths(paths: Iterable[Path]) -> list[bytes]:
    """The paths that can travel. The others will be recorded again.

    One that reads a Param cannot, since the copy of the function may or may not get a copy of it.
    """
    dumps = []
    for path in paths:
        if path.closed_over:
            continue
        try:
            _Pickler(file := io.BytesIO(), 5).dump(replace(path, sources={}, programs={}))
        except Exception as error:  # Pickling a setting runs its own code.
            logger.debug("a recording is left out of a pickle: %r", error)
        else:
            dumps.append(file.getvalue())
    return dumps


def load_paths(dumps: Iterable[bytes]) -> tuple[Path, ...]:
    paths = []
    for dump in dumps:
        try:
            paths.append(pickle.loads(dump))
        except (AttributeError, ImportError, KeyError) as error:
            logger.debug("a pickled recording names what this process lacks: %r", error)
    return tuple(paths)


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Primitive):
            if item is not PRIMITIVES.get(item.name) and item is not _STRUCTURAL.get(item.name):
                raise pickle.PicklingError(f"{item} is not one of the library's own primitives")
            return _primitive, (item.name,)
        if type(item) is Graph:
            # With the nodes listed in order first, a long chain of them needs no deep recursion.
            nodes = sorted((*item.inputs, *item.nodes), key=lambda node: node.serial)
            return _graph, (nodes, item.inputs, item.outputs, item.effects)
        if type(item) is Node:
            fields = item.operands, item.params, item.spec, item.site, item.depth
            return Node, (item.primitive, *fields)
        if type(item) is CodeType:
            return _empty_code, (item.co_filename, item.co_name, item.co_firstlineno)
        if type(item) is np.ndarray and (core := compact(item)).shape != item.shape:
            return np.broadcast_to, (core, item.shape)
        return NotImplemented


def _primitive(name: str) -> Primitive:
    if name in _STRUCTURAL:
        return _STRUCTURAL[name]
    if name not in PRIMITIVES:
        load_waiting(everything=True)
    return PRIMITIVES[name]


def _graph(nodes: Sequence[Node], *parts: Sequence[Node]) -> Graph:
    return Graph(*parts)


def _empty_code(filename: str, name: str, line: int) -> CodeType:
    """All that a Site needs of its code."""
    return compile("", filename, "exec").replace(co_name=name, co_firstlineno=line)
