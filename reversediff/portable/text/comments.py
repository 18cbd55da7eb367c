"""The user's words, made safe to stand inside a C comment."""

import re
import textwrap

_LONGEST = 92

# Between the characters that would open or close a comment, or start a trigraph.
_HAZARD = re.compile(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)")


def harmless(words: str) -> str:
    """One short line of printable ASCII, which cannot join the next line or end the comment."""
    line = re.sub(r"[^ -~]+", " ", words.encode("ascii", "backslashreplace").decode())
    line = _HAZARD.sub(" ", line).rstrip("\\ ")
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 3]}..."


def block_comment(lines: list[str]) -> str:
    first, *rest = (harmless(line) for line in lines)
    return "\n".join([f"/* {first}", *(f" * {line}".rstrip() for line in rest), " */"])


def paragraph(words: str) -> list[str]:
    return [*textwrap.wrap(words, _LONGEST), ""]
