"""Values that cannot change, and so are known by what they equal."""

import datetime
import struct
from collections.abc import Hashable
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, WindowsPath
from typing import Any

import numpy as np

_NUMPY_SCALARS = frozenset(np.sctypeDict.values()) - {np.void, np.object_}
_EXACT = frozenset(
    {type(None), type(...), bool, int, str, bytes, Fraction, PosixPath, WindowsPath}
    | {datetime.date, datetime.timedelta}
)
# Equal values of these types can still differ, as the two zeros do.
_SPELT = frozenset({complex, Decimal, range, np.longdouble, np.clongdouble})

SCALAR_TYPES = _EXACT | _SPELT | _NUMPY_SCALARS | {float}

_bits = struct.Struct("d").pack


def atom_key(value: Any) -> Hashable:
    """A key that is equal only for atoms that act alike, or None for anything but an atom."""
    kind: Any = type(value)
    if kind in _EXACT or issubclass(kind, np.dtype):
        return kind, value
    if kind is float:
        return kind, _bits(value)
    if kind in _SPELT:
        return kind, repr(value)
    if kind in _NUMPY_SCALARS:
        return kind, value.dtype, value.tobytes()
    if kind is slice:
        value = value.start, value.stop, value.step
    elif kind is not tuple:
        return None
    # Long or nested tuples are containers, so that no walk here is long or deep.
    if len(value) > 8 or any(type(item) is tuple for item in value):
        return None
    keys = tuple(map(atom_key, value))
    return None if None in keys else (kind, keys)


def same_atom(value: Any, atom: Any) -> bool:
    return value is atom or (type(value) is type(atom) and atom_key(value) == atom_key(atom))
