"""The functions that entries call, as LLVM text. They are compiled once, for all programs.

They take their arguments as Python's `METH_FASTCALL` gives them, and read arrays through NumPy's
public C struct.
"""

import sys
from collections.abc import Sequence
from types import CellType

import numpy as np

from reversediff.native.llvm.entry_points import DATA, HEADER, ITEMS, field
from reversediff.primitives.core import FLOAT, Spec

# Byte offsets: of an object's type, of a float's value, of the fields of PyArrayObject, and of a
# dtype's letter and byte order.
_TYPE, _NUMBER = HEADER - 8, HEADER
_NDIM, _SHAPE, _STRIDES, _DESCR, _FLAGS = (HEADER + 8 * index for index in (1, 2, 3, 5, 6))
_LETTER, _ORDER = HEADER + 9, HEADER + 10
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")
_CONTIGUOUS, _C_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x3, 0x101, 0x400

# An operand of the program lies at an offset into an argument, or into one of these.
NO_OBJECT, _RESULTS = -2, -1
VALUE, CHECKSUM = (_RESULTS, 0), (_RESULTS, 8)

# The words of a table: these, then the operands, then a record for each argument.
_HEAD = ("core", "arena", "threads", "releases", "busy", "operands", "checks_last")
_RECORD = ("takes_float", "letter", "twin", "flags", "bytes", "ndim")  # Then the shape.

_CHECK = ("holder", "key", "expected", "copy")


def table(
    header: Sequence[int],
    arguments: Sequence[Spec],
    inputs: int,
    operands: Sequence[tuple[int, int]],
    checks_last: bool,
) -> np.ndarray:
    """What `run` is to do. Arguments after the first `inputs` are written to.

    For the value and the gradient of a vector of three, called as `run(x, gradient)`:

        core, arena, threads, releases, busy, 3, 0      The head: three operands, no overlap test.
        (0, 0), VALUE, (1, 0)                           Each operand's argument and offset.
        0, "d", "d", flags, 24, 1, 3                    What `x` must be.
        0, "d", "d", flags | writeable, 24, 1, 3        What `gradient` must be.
    """
    words = [*header, len(operands), checks_last, *(word for pair in operands for word in pair)]
    for position, spec in enumerate(arguments):
        # Where `long` has 64 bits, NumPy has two letters for one type.
        letters = [ord(x) for x in f"{spec.dtype.char}ilqILQ" if np.dtype(x) == spec.dtype]
        words += [position < inputs and spec == Spec((), FLOAT), min(letters), max(letters)]
        words += [_C_CONTIGUOUS_AND_ALIGNED | _WRITEABLE * (position >= inputs)]
        words += [spec.size * spec.dtype.itemsize, len(spec.shape), *spec.shape]
    return np.array(words, np.int64)


def _words(of: str, names: Sequence[str]) -> str:
    return "".join(field(name, "i64", of, 8 * index) for index, name in enumerate(names))


def _require(name: str, test: str) -> str:
    return f"  %{name} = {test}\n  br i1 %{name}, label %{name}.ok, label %refuse\n{name}.ok:\n"


def _give(constant: object) -> str:
    pointer = f"ptr inttoptr (i64 {id(constant)} to ptr)"
    return f"  call void @Py_IncRef({pointer})\n  ret {pointer}"


# The address of an argument's numbers, or null unless it is as its record says.
_NUMBERS_OF = f"""
define internal ptr @numbers_of(ptr %object, ptr %record) nounwind {{
{_words("record", _RECORD)}
{field("type", "i64", "object", _TYPE)}
  %is_array = icmp eq i64 %type, {id(np.ndarray)}
  br i1 %is_array, label %array, label %number
number:
  %is_python = icmp eq i64 %type, {id(float)}
  %is_numpy = icmp eq i64 %type, {id(np.float64)}
{_require("is_float", "or i1 %is_python, %is_numpy")}
{_require("is_welcome", "icmp ne i64 %takes_float, 0")}
  %inside = getelementptr i8, ptr %object, i64 {_NUMBER}
  ret ptr %inside
array:
{field("descr", "ptr", "object", _DESCR)}
{field("order", "i8", "descr", _ORDER)}
{_require("is_native", f"icmp ne i8 %order, {_SWAPPED}")}
{field("own.letter", "i8", "descr", _LETTER)}
  %wide.letter = zext i8 %own.letter to i64
  %is_letter = icmp eq i64 %wide.letter, %letter
  %is_twin = icmp eq i64 %wide.letter, %twin
{_require("has_dtype", "or i1 %is_letter, %is_twin")}
{field("own.flags", "i32", "object", _FLAGS)}
  %wide.flags = zext i32 %own.flags to i64
  %shared = and i64 %wide.flags, %flags
{_require("has_flags", "icmp eq i64 %shared, %flags")}
  %shape = getelementptr i64, ptr %record, i64 {len(_RECORD)}
{_require("fits", "call i1 @has_shape(ptr %object, i64 %ndim, ptr %shape)")}
{field("data", "ptr", "object", DATA)}
  ret ptr %data
refuse:
  ret ptr null
}}

define internal i1 @has_shape(ptr %array, i64 %ndim, ptr %shape) nounwind {{
{field("own.ndim", "i32", "array", _NDIM)}
{field("own.shape", "ptr", "array", _SHAPE)}
  %wide.ndim = zext i32 %own.ndim to i64
{_require("has_ndim", "icmp eq i64 %wide.ndim, %ndim")}
  br label %axes
axes:
  %axis = phi i64 [0, %has_ndim.ok], [%next, %fits.ok]
  %is_done = icmp eq i64 %axis, %ndim
  br i1 %is_done, label %done, label %compare
compare:
  %own.at = getelementptr i64, ptr %own.shape, i64 %axis
  %wanted.at = getelementptr i64, ptr %shape, i64 %axis
  %own = load i64, ptr %own.at
  %wanted = load i64, ptr %wanted.at
  %next = add i64 %axis, 1
{_require("fits", "icmp eq i64 %own, %wanted")}
  br label %axes
done:
  ret i1 true
refuse:
  ret i1 false
}}"""

# Checks each argument, points the operands at them, and runs the program. It gives the value, or
# None unless the arguments fit, the arena is free, the guards hold and the checksum is finite.
_RUN = f"""
define ptr @run(ptr %self, ptr %arguments, i64 %count) nounwind {{
start:
{field("array", "ptr", "self", ITEMS)}
{field("table", "ptr", "array", DATA)}
{_words("table", _HEAD)}
  %results = alloca [2 x double], align 64
  store [2 x double] zeroinitializer, ptr %results
  %pointers = alloca ptr, i64 %operands
  %sizes = alloca i64, i64 %count
  %room = add i64 %count, {-NO_OBJECT}
  %all.bases = alloca ptr, i64 %room
  %bases = getelementptr ptr, ptr %all.bases, i64 {-NO_OBJECT}
  %results.at = getelementptr ptr, ptr %bases, i64 {_RESULTS}
  store ptr null, ptr %all.bases
  store ptr %results, ptr %results.at
  %pairs = getelementptr i64, ptr %table, i64 {len(_HEAD)}
  %records = getelementptr [2 x i64], ptr %pairs, i64 %operands
  br label %check
check:
  %i = phi i64 [0, %start], [%i.next, %is_fit.ok]
  %record = phi ptr [%records, %start], [%record.next, %is_fit.ok]
  %is_checked = icmp eq i64 %i, %count
  br i1 %is_checked, label %checked, label %check.one
check.one:
  %object.at = getelementptr ptr, ptr %arguments, i64 %i
  %object = load ptr, ptr %object.at
  %numbers = call ptr @numbers_of(ptr %object, ptr %record)
{_require("is_fit", "icmp ne ptr %numbers, null")}
{field("bytes", "i64", "record", 8 * _RECORD.index("bytes"))}
{field("ndim", "i64", "record", 8 * _RECORD.index("ndim"))}
  %base.at = getelementptr ptr, ptr %bases, i64 %i
  %size.at = getelementptr i64, ptr %sizes, i64 %i
  store ptr %numbers, ptr %base.at
  store i64 %bytes, ptr %size.at
  %length = add i64 %ndim, {len(_RECORD)}
  %record.next = getelementptr i64, ptr %record, i64 %length
  %i.next = add i64 %i, 1
  br label %check
checked:
  %must_be_apart = icmp ne i64 %checks_last, 0
  br i1 %must_be_apart, label %overlap, label %point
overlap:
{_require("is_apart", "call i1 @is_last_apart(ptr %bases, ptr %sizes, i64 %count)")}
  br label %point
point:
  %k = phi i64 [0, %checked], [0, %is_apart.ok], [%k.next, %point.one]
  %is_pointed = icmp eq i64 %k, %operands
  br i1 %is_pointed, label %reserve, label %point.one
point.one:
  %pair = getelementptr [2 x i64], ptr %pairs, i64 %k
{_words("pair", ("which", "offset"))}
  %origin.at = getelementptr ptr, ptr %bases, i64 %which
  %origin = load i64, ptr %origin.at
  %address = add i64 %origin, %offset
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %k
  store i64 %address, ptr %pointer.at
  %k.next = add i64 %k, 1
  br label %point
reserve:
  %flag = inttoptr i64 %busy to ptr
  %was_busy = atomicrmw xchg ptr %flag, i64 1 acquire
{_require("is_free", "icmp eq i64 %was_busy, 0")}
  %code = inttoptr i64 %core to ptr
  %space = inttoptr i64 %arena to ptr
  %is_long = icmp ne i64 %releases, 0
  br i1 %is_long, label %release, label %call
release:
  %saved = call ptr @PyEval_SaveThread()
  br label %call
call:
  %thread = phi ptr [null, %is_free.ok], [%saved, %release]
  %status = call i32 %code(ptr %space, ptr %pointers, i64 %threads)
  store atomic i64 0, ptr %flag release, align 8
  br i1 %is_long, label %regain, label %judge
regain:
  call void @PyEval_RestoreThread(ptr %thread)
  br label %judge
judge:
  %has_raised = icmp slt i32 %status, 0
  br i1 %has_raised, label %raised, label %returned
raised:
  ret ptr null
returned:
{_require("is_on_path", "icmp eq i32 %status, 0")}
{field("value", "double", "results", VALUE[1])}
{field("checksum", "double", "results", CHECKSUM[1])}
  %nothing = fsub double %checksum, %checksum
{_require("is_sound", "fcmp ord double %nothing, %nothing")}
  %boxed = call ptr @PyFloat_FromDouble(double %value)
  ret ptr %boxed
refuse:
{_give(None)}
}}

define internal i1 @is_last_apart(ptr %bases, ptr %sizes, i64 %count) nounwind {{
start:
  %last = sub i64 %count, 1
  %last.base = getelementptr i64, ptr %bases, i64 %last
  %last.size = getelementptr i64, ptr %sizes, i64 %last
  %first = load i64, ptr %last.base
  %length = load i64, ptr %last.size
  %end = add i64 %first, %length
  br label %others
others:
  %i = phi i64 [0, %start], [%next, %is_apart.ok]
  %is_done = icmp eq i64 %i, %last
  br i1 %is_done, label %done, label %compare
compare:
  %base.at = getelementptr i64, ptr %bases, i64 %i
  %size.at = getelementptr i64, ptr %sizes, i64 %i
  %base = load i64, ptr %base.at
  %size = load i64, ptr %size.at
  %limit = add i64 %base, %size
  %is_below = icmp ule i64 %limit, %first
  %is_above = icmp uge i64 %base, %end
  %next = add i64 %i, 1
{_require("is_apart", "or i1 %is_below, %is_above")}
  br label %others
done:
  ret i1 true
refuse:
  ret i1 false
}}"""

# True only for an array with the dtype, the shape and the bytes of `copy`, which NumPy has laid
# out with no gaps. False means only that it takes Python to tell.
_QUICKLY_SAME = f"""
define ptr @quickly_same(ptr %self, ptr %arguments, i64 %count) nounwind {{
{field("a", "ptr", "arguments", 0)}
{field("copy", "ptr", "arguments", 8)}
{_require("is_same", "call i1 @is_same(ptr %a, ptr %copy)")}
{_give(True)}
refuse:
{_give(False)}
}}

define internal i1 @is_same(ptr %a, ptr %copy) nounwind {{
{
    "".join(
        field(f"{x}.type", "i64", x, _TYPE)
        + _require(f"{x}.is_array", f"icmp eq i64 %{x}.type, {id(np.ndarray)}")
        + field(f"{x}.descr", "ptr", x, _DESCR)
        + field(f"{x}.flags", "i32", x, _FLAGS)
        + field(f"{x}.data", "ptr", x, DATA)
        for x in ("a", "copy")
    )
}
{_require("has_dtype", "icmp eq ptr %a.descr, %copy.descr")}
  %flags = and i32 %a.flags, %copy.flags
  %orders = and i32 %flags, {_CONTIGUOUS}
{_require("has_order", "icmp ne i32 %orders, 0")}
{field("short.ndim", "i32", "copy", _NDIM)}
{field("shape", "ptr", "copy", _SHAPE)}
{field("strides", "ptr", "copy", _STRIDES)}
  %ndim = zext i32 %short.ndim to i64
{_require("has_axes", "icmp ne i64 %ndim, 0")}
{_require("fits", "call i1 @has_shape(ptr %a, i64 %ndim, ptr %shape)")}
  br label %axes
axes:
  %axis = phi i64 [0, %fits.ok], [%next, %has_items.ok]
  %so_far = phi i64 [0, %fits.ok], [%bytes, %has_items.ok]
  %length.at = getelementptr i64, ptr %shape, i64 %axis
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %length = load i64, ptr %length.at
  %stride = load i64, ptr %stride.at
{_require("has_items", "icmp ne i64 %length, 0")}
  %span = mul i64 %length, %stride
  %bytes = call i64 @llvm.smax.i64(i64 %so_far, i64 %span)
  %next = add i64 %axis, 1
  %is_done = icmp eq i64 %next, %ndim
  br i1 %is_done, label %compare, label %axes
compare:
  %difference = call i32 @memcmp(ptr %a.data, ptr %copy.data, i64 %bytes)
  %is_same = icmp eq i32 %difference, 0
  ret i1 %is_same
refuse:
  ret i1 false
}}"""

# Goes through a tuple with four items for each check: a dict, a cell or a function; a key; the
# object that must be there; and a copy that an array there must equal instead, or None.
_ALL_PASS = f"""
define ptr @all_pass(ptr %self, ptr %arguments, i64 %count) nounwind {{
start:
{field("checks", "ptr", "self", ITEMS)}
{field("length", "i64", "checks", HEADER)}
  br label %next
next:
  %i = phi i64 [0, %start], [%i.next, %is_it.ok], [%i.next, %is_same.ok]
  %is_done = icmp eq i64 %i, %length
  br i1 %is_done, label %done, label %check
check:
  %i.next = add i64 %i, 4
  %row = getelementptr ptr, ptr %checks, i64 %i
{"".join(field(x, "ptr", "row", ITEMS + 8 * k) for k, x in enumerate(_CHECK))}
{field("type", "i64", "holder", _TYPE)}
  switch i64 %type, label %function [i64 {id(dict)}, label %dict i64 {id(CellType)}, label %cell]
dict:
  %item = call ptr @PyDict_GetItem(ptr %holder, ptr %key)
  br label %found
cell:
{field("contents", "ptr", "holder", HEADER)}
  br label %found
function:
  %code = call ptr @PyFunction_GetCode(ptr %holder)
  br label %found
found:
  %value = phi ptr [%item, %dict], [%contents, %cell], [%code, %function]
{_require("is_there", "icmp ne ptr %value, null")}
  %has_copy = icmp ne ptr %copy, inttoptr (i64 {id(None)} to ptr)
  br i1 %has_copy, label %compare, label %identify
identify:
{_require("is_it", "icmp eq ptr %value, %expected")}
  br label %next
compare:
{_require("is_same", "call i1 @is_same(ptr %value, ptr %copy)")}
  br label %next
done:
{_give(True)}
refuse:
{_give(False)}
}}"""

TEXT = f"""
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyFloat_FromDouble(double)
declare ptr @PyDict_GetItem(ptr, ptr)
declare ptr @PyFunction_GetCode(ptr)
declare void @Py_IncRef(ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare i64 @llvm.smax.i64(i64, i64)
{_NUMBERS_OF}
{_RUN}
{_QUICKLY_SAME}
{_ALL_PASS}
"""
