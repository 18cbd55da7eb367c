"""Looking inside a tape."""

import html
from functools import partial
from typing import TYPE_CHECKING, Any

from reversediff.derivatives import products
from reversediff.derivatives.matrices import assembly
from reversediff.engine.calls import Call
from reversediff.engine.frozen import as_it_stands
from reversediff.engine.hessian_blocks import with_hessian_blocks
from reversediff.engine.inspection.nan_search import NanSource, find_nan
from reversediff.engine.inspection.timing import Profile, profile
from reversediff.engine.path import Path, Product
from reversediff.engine.paths import PathCache, Request
from reversediff.errors import ReverseDiffError, at_user_line
from reversediff.graph.checkpoints import without_markers
from reversediff.graph.nodes import Graph
from reversediff.primitives.core import Value
from reversediff.printing.listing import as_dot, as_listing, numbered
from reversediff.printing.source import as_source

_LONGEST_LISTING = 400


class Inspectable:
    """The methods by which a tape shows what it recorded: the path that it took last."""

    if TYPE_CHECKING:
        _cache: PathCache

        @property
        def _path(self) -> Path: ...
        @property
        def _main_product(self) -> Product: ...
        def _call(self, x: Any, args: tuple[Any, ...]) -> Call: ...

    def source(self) -> str:
        """The derivative as a module of plain NumPy, whose last definition is `derivative`.

        That takes the arrays of `x`, then those of `args`, then any Params. It returns the value
        and then the derivatives, and raises ValueError at an input that takes another path.
        """
        path = as_it_stands(self._path)
        summary = f"The value of {self._function_name}, and then its derivatives."
        graph, product = self._derivative(path), self._main_product
        if isinstance(product, partial) and product.func is assembly.hessian:
            graph = with_hessian_blocks(graph, path.count, **product.keywords)
        return as_source(graph, "derivative", _parameters(path), summary)

    def to_dot(self) -> str:
        """The recorded function as a drawing, in the language of Graphviz."""
        path = self._path
        return as_dot(path.graph, _parameters(path))

    def profile(self, x: Any, *args: Any) -> Profile:
        """The seconds that each line of source takes at `x`, in each sweep, the slowest first.

        It times the uncompiled replay, since native code fuses lines together.
        """
        return profile(*self._derivative_at(x, args))

    def find_nan(self, x: Any, *args: Any) -> NanSource | None:
        """The line that first makes a NaN which reaches the value or the derivative, if any."""
        return find_nan(*self._derivative_at(x, args), self._path.count)

    def __str__(self) -> str:
        return "\n".join((self._heading, *self._listing))

    def _repr_html_(self) -> str:
        lines = [
            f'<span style="opacity: 0.6">{text}</span>' if text.lstrip().startswith("#") else text
            for text in map(html.escape, self._listing)
        ]
        body = "\n".join(lines)
        return (
            f"<details><summary>{html.escape(self._heading)}</summary><pre>{body}</pre></details>"
        )

    @property
    def _function_name(self) -> str:
        return getattr(self._cache.f, "__name__", type(self._cache.f).__name__)

    @property
    def _heading(self) -> str:
        title = f"{type(self).__name__} of {self._function_name}"
        if not (paths := self._cache.paths):
            return f"{title}, not yet recorded: call it, or its prepare(x, *args)"
        others = f", on the latest of {len(paths)} paths" if len(paths) > 1 else ""
        return f"{title}: {paths[0].instructions:,} instructions{others}"

    @property
    def _listing(self) -> list[str]:
        if not (paths := self._cache.paths):
            return []
        lines = as_listing(paths[0].graph, _parameters(paths[0]))
        if (extra := len(lines) - _LONGEST_LISTING) > 1:
            half = _LONGEST_LISTING // 2
            lines[half:-half] = [f"... {extra:,} more lines"]
        return lines

    def _derivative(self, path: Path) -> Graph:
        return without_markers(path.program(self._main_product).graph)

    def _derivative_at(self, x: Any, args: tuple[Any, ...]) -> tuple[Graph, int, list[Value]]:
        """The derivative's graph for the path that `x` takes, its count of values, its inputs."""
        call = self._call(x, args)
        if call.is_tracked:
            raise ReverseDiffError(at_user_line("A tape can be inspected only at plain inputs."))
        path = self._cache.evaluate(call, Request(products.value)).path or self._path
        if (inputs := path.inputs(call)) is None:
            raise ReverseDiffError(at_user_line("This tape keeps no recording for such a call."))
        return self._derivative(path), len(path.graph.outputs), inputs


def _parameters(path: Path) -> list[str]:
    data = sum(len(structure.floats()) for _, structure in path.assumptions.inputs)
    others = len(path.graph.inputs) - path.count - data
    return numbered("x", path.count) + numbered("arg", others) + numbered("data", data)
