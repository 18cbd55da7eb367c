"""Cutting long runs of straight-line code, on which LLVM's schedulers take quadratic time."""

LONGEST_BLOCK = 1000


def with_short_blocks(text: str) -> str:
    """The module with a jump to the next line wherever a block would exceed `LONGEST_BLOCK`.

    LLVM would undo a plain jump. It keeps one through empty assembly, which emits no instruction.
    No block that a `phi` names may be that long. Nothing above an `alloca` is cut, since only
    those of a function's first block become registers.
    """
    upwards: list[str] = []
    length, is_above_alloca = 0, False
    for line in reversed(text.split("\n")):
        is_above_alloca = line != "}" and (is_above_alloca or " = alloca " in line)
        length = 0 if line == "}" or line.endswith((":", "{")) else length + 1
        if length > LONGEST_BLOCK and not is_above_alloca:
            label, length = f"cut{len(upwards)}", 0
            upwards += f"{label}:", f'callbr void asm sideeffect "", ""() to label %{label} []'
        upwards.append(line)
    return "\n".join(reversed(upwards))
