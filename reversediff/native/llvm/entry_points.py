"""The ways into a program's `core`, as LLVM text.

They read arrays through NumPy's public C struct, which saves about a microsecond for each
argument over asking from Python. They never make or change a Python object.
"""

from collections.abc import Sequence

import numpy as np

from reversediff.primitives.core import Spec

# Byte offsets: of an object's type, of a tuple's items, of the pointer to a list's, and of the
# fields of PyArrayObject.
_HEADER = object.__basicsize__
_TYPE = _HEADER - 8
_ITEMS, _LIST_ITEMS = tuple.__basicsize__, _HEADER + 8
_DATA, _NDIM, _SHAPE, _DESCR, _FLAGS = (_HEADER + 8 * field for field in (0, 1, 2, 5, 6))
_C_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x101, 0x400

_NAN = "0x7FF8000000000000"


def _field(name: str, kind: str, of: str, offset: int) -> str:
    return (
        f"  %{name}.at = getelementptr i8, ptr %{of}, i64 {offset}\n"
        f"  %{name} = load {kind}, ptr %{name}.at\n"
    )


def _table(pointers: list[str]) -> str:
    return "".join(
        f"  %slot{k} = getelementptr ptr, ptr %table, i64 {k}\n"
        f"  store ptr {pointer}, ptr %slot{k}\n"
        for k, pointer in enumerate(pointers)
    )


def from_tuple(count: int) -> str:
    """`call(arrays, arena, threads)`, for a tuple of arrays that are known to be fit."""
    fetch = "".join(
        _field(f"array{k}", "ptr", "arrays", _ITEMS + 8 * k)
        + _field(f"data{k}", "ptr", f"array{k}", _DATA)
        for k in range(count)
    )
    return f"""
define i32 @call(ptr %arrays, ptr %arena, i64 %threads) nounwind {{
  %table = alloca [{count} x ptr]
{fetch}{_table([f"%data{k}" for k in range(count)])}
  %status = call i32 @core(ptr %arena, ptr %table, i64 %threads)
  ret i32 %status
}}"""


def _require(name: str, test: str) -> str:
    return f"  %{name} = {test}\n  br i1 %{name}, label %{name}.ok, label %refuse\n{name}.ok:\n"


def _check_array(name: str, spec: Spec, flags: int) -> str:
    text = _field(f"{name}.type", "i64", name, _TYPE)
    text += _require(f"{name}.is_array", f"icmp eq i64 %{name}.type, {id(np.ndarray)}")
    text += _field(f"{name}.descr", "i64", name, _DESCR)
    text += _require(
        f"{name}.has_dtype", f"icmp eq i64 %{name}.descr, {id(np.dtype(spec.dtype.char))}"
    )
    text += _field(f"{name}.flags", "i32", name, _FLAGS)
    text += f"  %{name}.wanted = and i32 %{name}.flags, {flags}\n"
    text += _require(f"{name}.has_flags", f"icmp eq i32 %{name}.wanted, {flags}")
    text += _field(f"{name}.ndim", "i32", name, _NDIM)
    text += _require(f"{name}.has_ndim", f"icmp eq i32 %{name}.ndim, {len(spec.shape)}")
    text += _field(f"{name}.shape", "ptr", name, _SHAPE)
    for axis, length in enumerate(spec.shape):
        text += _field(f"{name}.length{axis}", "i64", f"{name}.shape", 8 * axis)
        text += _require(f"{name}.fits{axis}", f"icmp eq i64 %{name}.length{axis}, {length}")
    return text + _field(f"{name}.data", "ptr", name, _DATA)


def _check_apart(name: str, spec: Spec, out: Spec) -> str:
    own_bytes, out_bytes = (each.size * each.dtype.itemsize for each in (spec, out))
    return (
        f"  %{name}.start = ptrtoint ptr %{name}.data to i64\n"
        f"  %{name}.apart = sub i64 %{name}.start, %out.start\n"
        f"  %{name}.shifted = add i64 %{name}.apart, {own_bytes - 1}\n"
    ) + _require(
        f"{name}.is_separate", f"icmp ugt i64 %{name}.shifted, {own_bytes + out_bytes - 2}"
    )


def direct(
    mailbox: int,
    inputs: Sequence[Spec],
    others: Sequence[int],
    out: Spec,
    arena: int,
    threads: int,
    releases_gil: bool,
) -> str:
    """`direct()`, the last derivative for any objects, with every check.

    It takes `[out, *inputs]` from the list at the address `mailbox`. The outputs before `out` go
    to the addresses `others`, and it returns the first number there. It gives NaN for whatever it
    cannot serve, which sends the caller the long way round.
    """
    named = {f"x{k}": spec for k, spec in enumerate(inputs)}
    fetch = _field("arrays", "ptr", "mailbox", _LIST_ITEMS) + "".join(
        _field(name, "ptr", "arrays", 8 * k) for k, name in enumerate(["out", *named])
    )
    checks = "".join(
        _check_array(name, spec, _C_CONTIGUOUS_AND_ALIGNED) + _check_apart(name, spec, out)
        for name, spec in named.items()
    )
    scratch = [f"inttoptr (i64 {address} to ptr)" for address in others]
    pointers = [*(f"%{name}.data" for name in named), *scratch, "%out.data", "%checksum"]
    release = "  %thread = call ptr @PyEval_SaveThread()\n" * releases_gil
    regain = "  call void @PyEval_RestoreThread(ptr %thread)\n" * releases_gil
    return f"""
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

define double @direct() nounwind {{
  %mailbox = inttoptr i64 {mailbox} to ptr
{fetch}
  %table = alloca [{len(pointers)} x ptr]
  %checksum = alloca double
  store double 0.0, ptr %checksum
{_check_array("out", out, _C_CONTIGUOUS_AND_ALIGNED | _WRITEABLE)}
  %out.start = ptrtoint ptr %out.data to i64
{checks}
{_table(pointers)}
{release}  %status = call i32 @core(ptr inttoptr (i64 {arena} to ptr), ptr %table, i64 {threads})
{regain}  %result = load double, ptr {scratch[0]}
{_require("is_done", "icmp eq i32 %status, 0")}
  %total = load double, ptr %checksum
  %nothing = fsub double %total, %total
{_require("is_sound", "fcmp ord double %nothing, %nothing")}
  ret double %result
refuse:
  ret double {_NAN}
}}"""
