"""Calls between native code and Python, as LLVM text.

Native code calls back through CPython's own API, which leaves an exception pending in the thread.
The code then returns at once, and ctypes raises it. A ctypes callback would instead print and drop
whatever it did not catch, and a signal's handler can raise before any `try` has begun.
"""

import ctypes
from collections.abc import Sequence


def _api(name: str) -> str:
    address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    return f"inttoptr (i64 {address} to ptr)"


def call_back(callee: object) -> str:
    """`call_back(number, pointers)`, which gives the int that `callee` does, or -1 if it raises."""
    return f"""
@two_numbers = private constant [3 x i8] c"iK\\00"

define internal i32 @call_back(i32 %number, ptr %pointers) nounwind {{
  %state = call i32 {_api("PyGILState_Ensure")}()
  %result = call ptr (ptr, ptr, ...) {_api("PyObject_CallFunction")}(
      ptr inttoptr (i64 {id(callee)} to ptr), ptr @two_numbers, i32 %number, ptr %pointers)
  %has_raised = icmp eq ptr %result, null
  br i1 %has_raised, label %raised, label %returned
returned:
  %status = call i32 {_api("PyLong_AsLong")}(ptr %result)
  call void {_api("Py_DecRef")}(ptr %result)
  call void {_api("PyGILState_Release")}(i32 %state)
  ret i32 %status
raised:
  call void {_api("PyGILState_Release")}(i32 %state)
  ret i32 -1
}}"""


def without_gil(function: str, parameters: Sequence[str]) -> str:
    """`{function}_without_gil`, for a `ctypes.PYFUNCTYPE`, the kind that looks for exceptions."""
    listed = ", ".join(f"{kind} %x{k}" for k, kind in enumerate(parameters))
    return f"""
define i32 @{function}_without_gil({listed}) nounwind {{
  %thread = call ptr {_api("PyEval_SaveThread")}()
  %status = call i32 @{function}({listed})
  call void {_api("PyEval_RestoreThread")}(ptr %thread)
  ret i32 %status
}}"""
