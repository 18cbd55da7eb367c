"""Random NumPy programs, as source text.

A program is grown line by line against a sample input. A line that NumPy rejects is dropped,
so the generator needs no rules of its own about shapes.
"""

import contextlib
import math
import warnings
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

# On either side of where arrays stop being taken apart into scalars, and of a vector's width.
LENGTHS = [0, 1, 2, 2, 3, 3, 4, 5, 6, 9, 17, 20, 37]
# A large program is grown with a few rows, where a line that is quadratic in them does no harm.
# It then gets enough for blocks, strips and threads.
FEW_ROWS = 101
MANY_ROWS = [41 * FEW_ROWS, 200 * FEW_ROWS, 333 * FEW_ROWS]
UNARY = [
    *("np.sin({})", "np.cos({})", "np.tanh({})", "np.exp(np.sin({}))", "np.log(2 + np.cos({}))"),
    *("np.sqrt(1 + {} ** 2)", "absolute({} - 0.137)", "-{}", "0.5 * {}", "np.sin({}) ** 3"),
]
BINARY = [
    *("{} + {}", "{} - {}", "{} * np.cos({})", "{} / (1 + {} ** 2)", "np.maximum({}, {} - 0.21)"),
    *("np.where({0} > 0.313, {1}, np.sin({0}))", "0.3 * {} @ np.sin({})"),
]
# Each folds one axis away, and most must find a winner to do it.
FOLDS = [
    *("np.max({0}, axis={1})", "np.min({0}, axis={1})") * 2,
    *("np.ptp({0}, axis={1})", "np.median({0}, axis={1})", "np.mean({0}, axis={1})"),
    *("np.take(np.sort({0}, axis={1}), 0, axis={1})", "log_sum_exp({0}, {1})"),
    *("np.take(np.maximum.accumulate({0}, axis={1}), -1, axis={1})", "mean_of_winners({0}, {1})"),
]
COMPUTED = ["{} + 0.9 * {}", "0.7 * {} - 0.3 * {}", "{} - {} / 3", "np.sin({}) * 0.9 + {}"]
SOLVED = "np.linalg.solve(9 * np.eye({0}) + np.sin(np.resize({1}, ({0}, {0}))), weights(({0},)))"
# Shifted points meet a matrix, by their rows or by their columns.
LAYERS = [
    "np.sin((weights(({1}, {2})) + np.resize({0}, {2})) @ np.resize({0}, ({2}, {3})))",
    "np.mean(np.sin(weights(({1}, {2})) + np.resize({0}, {2})).T @ weights(({1}, {3})), axis=0)",
]
# Many observations, each of which belongs to one of a few groups.
GROUPED = "np.mean(np.sin(np.ravel({0})[np.arange({1}) ** 2 % 11 % {2}] * weights(({1},))))"
COMPLEX_MATH = SimpleNamespace(
    **{name: getattr(np, name) for name in ("log", "asin", "sqrt", "cos", "isnan")},
    floor=lambda z: math.floor(z.real),
)


def log_sum_exp(x, axis):
    top = np.max(x, axis=axis, keepdims=True)
    return np.squeeze(top, axis) + np.log(np.mean(np.exp(x - top), axis=axis))


def mean_of_winners(x, axis):
    wins = x == np.max(x, axis=axis, keepdims=True)
    return np.sum(np.where(wins, x, 0), axis=axis) / np.sum(wins, axis=axis).astype(x.dtype)


def names_for(dtype):
    """The globals of a program whose input has this dtype."""

    def weights(shape):
        angles = np.arange(math.prod(shape)).reshape(shape)
        return np.cos(angles).astype(np.finfo(dtype).dtype)

    names = {
        "np": np,
        "weights": weights,
        "double": dtype,
        "single": np.float32,
        "absolute": np.abs,
        "fsum": math.fsum,
        "math": math,
        "whole": int,
    }
    data = np.cos(7.0 * np.arange(12))
    names |= {"data": data, "listed": data.tolist(), "gaps": np.where(data > 0.4, np.nan, data)}
    names |= {"order": np.arange(12) * 5 % 7, "inner": np.array([3, 1, 4, 1, 5, 9, 2])}
    names |= {"marks": [], "Box": type("Box", (), {})}
    if dtype is complex:
        names |= {"single": complex, "absolute": lambda z: z * np.sign(z.real), "fsum": sum}
        names |= {"math": COMPLEX_MATH, "whole": lambda z: int(z.real)}
    return names | {"log_sum_exp": log_sum_exp, "mean_of_winners": mean_of_winners}


class Program(NamedTuple):
    source: str
    size: int
    dtype: type = np.float64

    @property
    def is_single(self):
        """Whether it rounds to single precision anywhere."""
        return self.dtype is np.float32 or "single" in self.source

    def function(self, dtype=None):
        namespace = names_for(dtype or self.dtype)
        exec(self.source, namespace)
        return namespace["f"]

    def slope(self, x, direction):
        """By the complex step, which is exact to rounding. NumPy orders by the real part."""
        return np.imag(self.function(complex)(x + 1e-100j * direction.astype(float))) * 1e100

    def nudged(self, amount):
        """The same program, as if it rounded the argument of each sine and cosine differently."""
        source = self.source
        for call in ("np.sin(", "np.cos("):
            source = source.replace(call, f"{call}{amount} + {1 + amount} * ")
        return self._replace(source=source)

    def __repr__(self):
        return f"{self.size} of {self.dtype.__name__}:\n{self.source}"


class Writer:
    def __init__(self, random, is_large):
        self.random = random
        self.pick = random.choice
        self.is_large = is_large
        self.size = self.pick([1, 4, 6, 12, 20, 40, 60, *[random.randint(1, 40)] * 4])
        self.dtype = self.pick([np.float64] * 6 + [np.float32])
        self.values = {"x": np.linspace(-1, 1, self.size, dtype=self.dtype)}
        self.counters = []
        self.lines = []
        self.depth = 1

    def program(self):
        if self.is_large:
            columns = self.pick([1, 3, 8, 12])
            self.emit(f"tall = np.sin(weights(({FEW_ROWS}, 1)) + x[:{columns}])")
        for _ in range(self.pick([2, 2, 3, 3, 4, 5, 6, 10])):
            self.statement()
        kept = [name for name in self.values if self.random.random() < 0.5] or list(self.values)
        terms = (f"np.sum({name} * weights(np.shape({name})))" for name in kept)
        lines = ["def f(x):", *self.lines, f"    return {' + '.join(terms)}"]
        return Program("\n".join(lines), self.size, self.dtype)

    def emit(self, line):
        """Keep `line` if it runs, changes no shape and makes nothing too large."""
        if self.is_large:
            line = line.replace("np.sum(", "np.mean(")
        names = names_for(self.dtype) | dict.fromkeys(self.counters, 0)
        most = 20 * FEW_ROWS if self.is_large else 1600
        try:
            with warnings.catch_warnings(action="error"):
                exec(line, names, local := dict(self.values))
        except (ValueError, IndexError, TypeError, ZeroDivisionError, RuntimeWarning):
            return
        keeps_shapes = all(np.shape(local[name]) == self.shape(name) for name in self.values)
        if keeps_shapes and all(np.size(value) <= most for value in local.values()):
            self.values = local
            self.lines.append("    " * self.depth + line)

    def any(self):
        names = list(self.values)
        return self.pick(names + names[-2:] * 2)

    def shape(self, name):
        return np.shape(self.values[name])

    def length(self):
        return self.pick([self.pick(LENGTHS), self.random.randint(1, 40)])

    def position(self, length):
        if self.counters and self.random.random() < 0.8:
            step, start = self.pick([1, 1, 1, 2, 7]), self.pick([0, 0, 1, -1, -2])
            return f"({step} * {self.pick(self.counters)} + {start}) % {length}"
        return str(self.random.randint(-length, max(length - 1, -length)))

    def key(self, name, kinds="::ssiiwan"):
        parts = []
        for length in self.shape(name)[: self.random.randint(1, 3)]:
            kind = self.pick(kinds)
            if kind == "i":
                parts.append(self.position(length))
            elif kind == "w" and length > 2:
                width = self.random.randint(1, length - 1)
                start = f"({self.position(length)}) % {length - width + 1}"
                parts.append(f"{start} : {start} + {width}")
            elif kind == "a" and length:
                count = self.pick([1, 3, 3, 20])
                parts.append(str([self.random.randrange(length) for _ in range(count)]))
            elif kind == "s":
                parts.append(self.pick(["1:", ":-1", "1:-1", "::2", "::-1", "2:", "1::3"]))
            else:
                parts.append("None, :" if kind == "n" else ":")
        return ", ".join(parts) or "..."

    def operand(self):
        name = self.any()
        is_indexed = self.shape(name) and self.random.random() < 0.4
        return f"{name}[{self.key(name)}]" if is_indexed else name

    def expression(self):
        a, pick = self.any(), self.pick
        shape = self.shape(a)
        axis = pick([None, *range(len(shape)), *range(len(shape))])
        size = math.prod(shape)
        rows = pick([n for n in range(1, size + 1) if size % n == 0] or [0])
        fresh = tuple(self.length() for _ in range(pick([0, 1, 1, 2])))
        noise = f"weights(np.shape({a}))"
        computed = pick(COMPUTED).format(noise, a)
        makers = [
            lambda: pick(UNARY).format(self.operand()),
            lambda: pick(BINARY).format(self.operand(), self.operand()),
            lambda: pick(BINARY).format(a, pick(UNARY).format(a)),
            lambda: pick(BINARY).format(f"{a}[1:]", f"{a}[:-1]"),
            lambda: pick(BINARY).format(f"np.expand_dims({a}, -1)", self.operand()),
            lambda: f"np.reshape({a}, np.shape({a}) + {(1,) * len(fresh)}) * weights({fresh})",
            self.operand,
            lambda: f"np.transpose({a})",
            lambda: f"np.reshape({a}, ({rows}, -1)).copy()",
            lambda: f"0.3 * np.{pick(['sum', 'sum', 'max', 'min', 'cumsum'])}({a}, axis={axis})",
            lambda: f"np.sum({a}, axis={axis}, keepdims=True) * 0.1 - {a}",
            lambda: f"np.sort({a} + {noise}, axis={axis})",
            lambda: f"0.3 * np.transpose({a}) @ np.sin({a})",
            lambda: f"np.concatenate([{self.operand()}, {a}], axis={axis})",
            lambda: f"np.array([{a}, {pick(UNARY).format(a)}], dtype=double)",
            lambda: f"np.zeros({fresh}, dtype=double)",
            lambda: f"np.array({a}, dtype={pick(['double', 'double', 'single'])})",
            lambda: f"np.ravel({a})[np.argmax({a} + {noise})]",
            lambda: f"np.sum(np.sin({a}[{a} > 0.313]))",
            lambda: pick(FOLDS).format(computed, axis or 0),
            lambda: f"np.sort({computed}, axis={axis})",
            lambda: f"{pick(['sum', 'fsum'])}(np.ravel({computed})) / {max(size, 1)}",
            lambda: SOLVED.format(pick([2, 3, 5, 7]), a),
            lambda: pick(LAYERS).format(self.operand(), *(pick([5, 6, 9]) for _ in range(3))),
            lambda: GROUPED.format(self.operand(), pick([19, 37, 70]), pick([2, 3, 5])),
        ]
        return pick(makers[:3] + makers)()

    def write(self):
        name = self.any()
        if not self.shape(name):
            return
        key, other = self.key(name), self.key(name)
        source = self.pick([self.operand(), f"{name}[{other}]", f"np.sum({self.any()})"])
        source = self.pick([source, source, f"{name}[{key}] * np.sum({self.any()})"])
        forms = ["{0}[{1}] = np.sin({2})", "{0}[{1}] += 0.2 * np.sin({2})", "{0}[{1}] = {2}"]
        forms += ["{0}[{1}] *= np.cos({2})", "{0}[1:] -= 0.3 * {0}[:-1]", "{0}[1:] = {0}[:-1]"]
        # NumPy itself can crash if what `at` adds does not broadcast, so that is tried first.
        added = "np.broadcast_to(0.2 * np.sin({2}), np.shape({0}[{1}]))"
        forms += ["np.add.at({0}, np.s_[{1}], " + added + ")", "{0}[{0} > 0.513] = 0.1"]
        self.emit(self.pick(forms).format(name, key, source))

    def reassign(self, names):
        name = self.pick(names)
        if self.random.random() < 0.25:
            self.fold_into(name)
            return
        change = self.pick([self.operand(), f"np.sum({self.any()})"])
        form = self.pick(
            ["np.sin({0} + 0.5 * {1})", "{0} + 0.1 * np.sin({1})", "{0} * np.cos({1})"]
        )
        if self.random.random() < 0.15:
            change, form = self.any(), "{1}"
        self.emit(f"{name} = {form.format(name, change)}")

    def fold_into(self, name):
        """A step of a value iteration: a table of options, and the best of each row."""
        shape, options = f"np.shape({name})", self.pick([3, 5]) if self.is_large else self.length()
        if len(self.shape(name)) == 1 and not self.is_large and self.random.random() < 0.6:
            table, value, axis = f"{shape} * 2", name, self.pick([0, 1])
        elif self.random.random() < 0.5:
            table, value, axis = f"(*{shape}, {options})", f"np.expand_dims({name}, -1)", -1
        else:
            table, value, axis = f"({options}, *{shape})", name, 0
        discount = self.pick(["", f" * np.cos(x[{self.position(self.size)}])"])
        computed = self.pick(COMPUTED).format(f"weights({table})", value + discount)
        self.emit(f"{name} = {self.pick(FOLDS).format(computed, axis)}")

    def block(self, header, counter=None):
        outer = list(self.values)
        self.lines += ["    " * self.depth + header, "    " * (self.depth + 1) + "pass"]
        self.depth += 1
        self.counters += [counter] if counter else []
        for _ in range(self.random.randint(1, 4)):
            self.statement()
        for _ in range(self.random.randint(1, 2)):
            self.reassign(outer)
        self.counters = [name for name in self.counters if name != counter]
        self.depth -= 1
        self.values = {name: self.values[name] for name in outer}

    def statement(self):
        kind = self.pick("eeeeeewwwllb" if self.depth < 3 else "eew")
        if kind == "e":
            self.emit(f"v{len(self.lines)} = {self.expression()}")
        elif kind == "w":
            self.write()
        elif kind == "l":
            counter = f"i{self.depth}"
            length = self.pick([2, 4, 5, 9, 18] if self.counters else [3, 4, 7, 12, 19, 30])
            length = min(length, 4) if self.is_large else length
            self.block(f"for {counter} in range({length}):", counter)
        else:
            name = f"v{len(self.lines)}"
            self.emit(f"{name} = np.sum({self.operand()})")
            if name in self.values:
                self.block(f"if {name} > 0.137:")


def random_program(random):
    return Writer(random, is_large=False).program()


def large_program(random):
    while True:
        small = Writer(random, is_large=True).program()
        rows = f"(({random.choice(MANY_ROWS)}, 1))"
        program = small._replace(source=small.source.replace(f"(({FEW_ROWS}, 1))", rows, 1))
        # Some shapes matched only by chance.
        with contextlib.suppress(ValueError, IndexError):
            program.function()(np.linspace(-1, 1, program.size, dtype=program.dtype))
            return program
