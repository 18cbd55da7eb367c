"""Flat Python functions, written out once so that many small tests cost no calls."""

from collections.abc import Callable, Sequence
from typing import Any

from reversediff.errors import raise_if_from_signal


class FunctionText:
    """A function that looks things up and tests them, and gives None if anything fails."""

    def __init__(self, *parameters: str) -> None:
        self._parameters = parameters
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {"raise_if_from_signal": raise_if_from_signal}

    def constant(self, value: Any) -> str:
        self._constants[name := f"c{id(value)}"] = value
        return name

    def define(self, **values: Any) -> None:
        self._constants |= values

    def let(self, expression: str) -> str:
        self._lines.append(f"{(name := f'v{len(self._lines)}')} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        names = [f"v{len(self._lines)}_{index}" for index in range(count)]
        self._lines.append(f"{as_tuple(names)} = {expression}")
        return names

    def require(self, test: str) -> None:
        self._lines.append(f"if not ({test}): return None")

    def finish(self, *ending: str) -> Callable[..., Any]:
        """The function. What the lines of its `ending` raise is not caught."""
        lines = [
            f"def generated({', '.join(self._parameters)}):",
            "  try:",
            *(f"    {line}" for line in self._lines or ["pass"]),
            "  except Exception as error:",
            "    return raise_if_from_signal(error)",
            *(f"  {line}" for line in ending),
        ]
        namespace = {"__name__": __name__, **self._constants}
        exec(compile("\n".join(lines), "<reversediff>", "exec"), namespace)
        function: Callable[..., Any] = namespace.pop("generated")
        return function


def as_tuple(expressions: Sequence[str]) -> str:
    return f"({''.join(f'{expression}, ' for expression in expressions)})"
