"""The way into a program's `core` for arrays that Python has checked, as LLVM text.

It reads arrays through NumPy's public C struct, which saves about a microsecond for each argument
over asking from Python.
"""

# Byte offsets: of what follows an object's header, of a tuple's items, and of an array's data.
HEADER = DATA = object.__basicsize__
ITEMS = tuple.__basicsize__


def field(name: str, kind: str, of: str, offset: int) -> str:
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
        field(f"array{k}", "ptr", "arrays", ITEMS + 8 * k)
        + field(f"data{k}", "ptr", f"array{k}", DATA)
        for k in range(count)
    )
    return f"""
define i32 @call(ptr %arrays, ptr %arena, i64 %threads) nounwind {{
  %table = alloca [{count} x ptr]
{fetch}{_table([f"%data{k}" for k in range(count)])}
  %status = call i32 @core(ptr %arena, ptr %table, i64 %threads)
  ret i32 %status
}}"""
