"""The generated functions that lead from a tape's methods straight into machine code.

A small model takes less time than a few Python calls, so an entry makes none. It is written out
from one call that went the general way, and repeats it for any other call of the same form. For
`tape.gradient({"rate": 0.5}, data)`, where the function also reads a global array `weights`:

    def entry(x, args, extra):
        if type(x) is not dict or (*x,) != ("rate",): return None      # The form of the call.
        rate = x["rate"]; (data,) = args
        if not quickly_same(globals["weights"], copy): return None     # The assumptions.
        scalars = empty(1)
        if run(rate, data, scalars) is None: return None               # Shapes, then the guards.
        (slope,) = scalars
        return {"rate": slope}                                         # The form of the result.

Whatever it cannot serve, it leaves to the general way by giving None.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from reversediff.engine.calls import Call
from reversediff.engine.path import Path, Product
from reversediff.engine.quick_checks import separated
from reversediff.primitives.core import FLOAT, Value
from reversediff.recording.structures.generated import FunctionText, as_tuple
from reversediff.recording.structures.trees import Matched, Structure, flatten
from reversediff.tape.numpy_state import error_settings, raises_float_errors
from reversediff.tracked.base import current_tape

if TYPE_CHECKING:
    from reversediff.native.direct_calls import DirectCall

# Takes `x`, `args`, and `out` or `v` or else None. A compiled function's takes its own arguments.
Entry: TypeAlias = Callable[[Any, Any, Any], Any]

_METHODS = (
    *("call", "value", "gradient", "value_and_gradient", "jacobian", "value_and_jacobian"),
    *("jvp", "vjp", "hessian", "value_gradient_and_hessian", "hvp"),
)


def no_entry(x: Any, args: Any, extra: Any) -> None:
    return None


def no_entries() -> dict[str, Entry]:
    return dict.fromkeys(_METHODS, no_entry)


class Example(NamedTuple):
    """A call that went the general way.

    Attributes:
        outputs: Those of the product. Each array or float in `result` is one of these objects.
        out, v: The array that was given as either, if any was.
        spell_arguments: Writes out how `x` and `args` follow from what the entry is given.
    """

    call: Call
    product: Product
    outputs: Sequence[Value]
    result: Any
    out: Any = None
    v: Any = None
    spell_arguments: Callable[[FunctionText], tuple[str, str]] = lambda _: ("x", "args")


def entry_for(path: Path, method: Hashable, example: Example) -> Entry:
    """The entry for calls like this one, which is written out only once."""
    program, call = path.program(example.product), example.call
    is_plain = all(x is None or type(x) is np.ndarray for x in (example.out, example.v))
    is_plain &= example.out is None or example.out is example.outputs[-1]
    if (direct := program.direct) is None or path.writes or not is_plain:
        return no_entry
    form = method, example.product, example.out is None, *(x.spelling for x in call.structures)
    known, entry = path.entries.get(form, (None, no_entry))
    if known is not direct:
        entry = _Writer(path, direct, example).entry()
        path.entries[form] = direct, entry
    return entry  # type: ignore[no-any-return]


class _Writer:
    def __init__(self, path: Path, direct: "DirectCall", example: Example) -> None:
        self._path, self._direct, self._example = path, direct, example
        self._text = FunctionText("x", "args", "extra")
        self._matched = Matched()

    def entry(self) -> Entry:
        example, text = self._example, self._text
        positions = {id(output): index for index, output in enumerate(example.outputs)}
        leaves, form = flatten(example.result, lambda x, _: _as_leaf(x, positions))
        self._require_quiet()
        inputs = self._inputs()
        # NumPy has only two bools, so an output that is one cannot be told by its identity.
        is_fit = len(inputs) == len(self._direct.inputs) and np.bool_ not in map(
            type, example.outputs
        )
        if (settings := self._settings(form)) is None or not is_fit:
            return no_entry
        wanted = [positions[id(leaf.output)] for leaf in leaves]
        names, ending = self._call(inputs, set(wanted))
        expressions = [
            f"{text.constant(np.float64)}(value)"
            if names[index] == "value" and type(leaf.output) is not float
            else names[index]
            for index, leaf in zip(wanted, leaves, strict=True)
        ]
        result = form.spell_fill(text, iter(expressions), settings)
        return text.finish(*ending, f"return {result}")

    def _require_quiet(self) -> None:
        """No recording is in progress, and NumPy is not set to raise."""
        text = self._text
        settings, raises = text.constant(error_settings), text.constant(raises_float_errors)
        text.require(f"{text.constant(current_tape.get)}() is None")
        text.require(f"{settings}(None) is {text.constant(error_settings(None))} or not {raises}()")

    def _inputs(self) -> list[str]:
        """Test the form of the call and the assumptions, and name the program's inputs."""
        example, path, text, matched = self._example, self._path, self._text, self._matched
        structures: Sequence[Structure] = example.call.structures
        for structure, name in zip(structures, example.spell_arguments(text), strict=True):
            structure.spell_match(text, name, matched)
        objects = [matched.settings[x] for structure in structures for x in structure.objects()]
        matched.leaves += [f"{text.constant(param)}._array" for param in path.params]
        checks, checked, others = separated(path.assumptions)
        if checks:
            quick, slow = self._direct.all_pass(checks), checked.holds
            text.require(f"{text.constant(quick)}() or {text.constant(slow)}()")
        found = others.spell(text, objects)
        text.define(quickly_same=self._direct.quickly_same)
        for name, (_, structure) in zip(found, path.assumptions.inputs, strict=True):
            structure.spell_match(text, name, matched)
        if example.out is None and example.v is None:
            text.require("extra is None")
        return matched.leaves if example.v is None else [*matched.leaves, "extra"]

    def _settings(self, result: Structure) -> Matched | None:
        """Where the rest of the result comes from. None if it is made, as a sparse matrix is."""
        sources = [
            self._example.call.structure,
            *([form.structure] if (form := self._path.form) else ()),
        ]
        names = {id(x.value): self._matched.settings.get(x) for s in sources for x in s.settings()}
        found = Matched()
        for setting in result.settings():
            if id(setting.value) not in names:
                return None
            if (name := names[id(setting.value)]) is not None:
                found.settings[setting] = name
        return found

    def _call(self, inputs: list[str], wanted: set[int]) -> tuple[dict[int, str], list[str]]:
        """Expressions for the outputs that are wanted, and the lines that compute them."""
        example, text = self._example, self._text
        specs, empty = self._direct.outputs, text.constant(np.empty)
        names = {0: "value"} if self._direct.gives_value else {}
        given, arrays, scalars = None, [], []
        for index in sorted(wanted - names.keys()):
            shape, dtype = specs[index]
            if example.outputs[index] is example.out:
                given, names[index] = index, "extra"
            elif not shape and dtype == FLOAT:
                scalars.append(index)
                names[index] = f"output{index}"
            else:
                length = shape[0] if len(shape) == 1 else shape
                kind = "" if dtype == FLOAT else f", {text.constant(dtype)}"
                arrays.append((index, name := text.let(f"{empty}({length}{kind})")))
                names[index] = name if shape else f"{name}[()]"
        run = self._direct.function([index for index, _ in arrays], scalars, given)
        pool = [text.let(f"{empty}({len(scalars)})")] if scalars else []
        operands = [*inputs, *(name for _, name in arrays), *pool, *["extra"] * (given is not None)]
        ending = [f"if (value := {text.constant(run)}({', '.join(operands)})) is None: return None"]
        ending += [f"{as_tuple([names[index] for index in scalars])} = {name}" for name in pool]
        return names, ending


class _Output(NamedTuple):
    """Passes for a leaf, whether the output is an array or a float."""

    output: Value
    shape: tuple[()] = ()
    dtype: None = None


def _as_leaf(value: Any, positions: dict[int, int]) -> _Output | None:
    return _Output(value) if id(value) in positions else None
