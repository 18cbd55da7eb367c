"""Code as people write it. Each function is recorded at one point and replayed at two others."""

import builtins
import dataclasses
import functools
import itertools
import math
import numbers
import statistics
import warnings
from math import exp as math_exp

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy import zeros

import reversediff as rd
from tests.support import assert_close, central_differences

POINTS = np.array([[0.3, 1.4, 0.8], [1.7, 0.6, 0.25], [0.45, 0.9, 2.2]])
DATA = np.array([1.0, -2.0, 4.0])
MATRIX = np.arange(9.0).reshape(3, 3) ** 0.5
SPARSE = scipy.sparse.csr_array(np.triu(MATRIX))

IDIOMS = {
    "array of a nest": lambda x: np.linalg.det(np.array([[x[0], 1], [x[2], x[1] ** 2]])),
    "array as float": lambda x: np.sum(np.array(x, dtype=float) * np.asarray(x, float, "C")),
    "astype": lambda x: np.sum(x.astype(float, order="C", copy=False) ** 2),
    "ndmin": lambda x: np.array(x, ndmin=2, copy=None, subok=True)[0, 1] ** 2,
    "contiguous": lambda x: np.ascontiguousarray(x[::-1])[0] * np.asfortranarray(x)[1],
    "checked": lambda x: np.asarray_chkfinite([x[0], x[1]]).prod(),
    "full": lambda x: np.full((2, 2), x[0]).sum() * np.full_like(DATA, x[1]).sum(),
    "fromiter": lambda x: np.fromiter((math.sin(v) for v in x), float) @ DATA,
    "list in a ufunc": lambda x: np.exp([x[0], x[1]])[1] + np.maximum([x[2], 1], 0.5)[0],
    "list in a function": lambda x: np.sum([v**2 for v in x]) * np.dot([x[0], 2], [3, x[1]]),
    "list in a ufunc method": lambda x: np.multiply.reduce([x[0], x[1], 3.0]),
    "object array": lambda x: np.sum(
        np.square(np.array([x[0], x[1] * x[2]], dtype=object)) * x[:2]
    ),
    "object array to float": lambda x: np.array([x[0], x[1]], object).astype(float).prod(),
    "index tricks": lambda x: np.r_[x, 1.0, x[0]].prod() + np.c_[x, DATA].prod(),
    "float": lambda x: float(x[0]) * np.float64(x[1]) * x[2].item() * x.tolist()[0],
    "float of 0-d": lambda x: float(np.asarray(x[0])) ** 3,
    "float32": lambda x: x[0] * np.float32(np.round(x[1])),
    "math imported by name": lambda x: math_exp(x[0]) * zeros(1).size,
    "math of two": lambda x: math.atan2(x[0], x[1]) * math.pow(x[1], x[2]) + math.hypot(*x),
    "math log": lambda x: math.log(x[0], 3) + math.log(5, x[1]) + math.log10(x[2]),
    "math special": lambda x: math.gamma(x[0] + 2) * math.erf(x[1]) + math.lgamma(x[2] + 1),
    "math pieces": lambda x: math.modf(x[0])[0] * math.frexp(x[1])[0] + math.ldexp(x[2], 3),
    "math rests": lambda x: math.fmod(x[0], 0.35) * math.remainder(x[1], 0.35),
    "math steps": lambda x: math.floor(x[0]) * x[1] + math.ceil(x[1]) * math.trunc(x[2]) * x[0],
    "math sums": lambda x: math.fsum(v * v for v in x) * math.prod(x) + math.dist(x, DATA),
    "math tests": lambda x: x[0] * (math.isfinite(x[1]) + math.isclose(x[1], 0.6, abs_tol=0.1)),
    "math angles": lambda x: math.degrees(x[0]) * math.radians(x[1]) * math.fabs(-x[2]),
    "map": lambda x: sum(map(math.sin, x)) + sum(map(lambda a, b: math.exp(a) * b, x, DATA)),
    "filter": lambda x: sum(filter(lambda v: math.sin(v) > 0.5, x)),
    "reduce": lambda x: functools.reduce(lambda a, b: math.exp(a) * b, x),
    "accumulate": lambda x: sum(itertools.accumulate(x, math.hypot)),
    "builtins": lambda x: abs(x[0] - 1) * pow(x[1], 3) + round(x[2] / 3, 1) + divmod(x[0], 0.4)[1],
    "round": lambda x: round(x[0]) * x[1] + int(x[2]) * x[0],
    "sum": lambda x: sum(x * x) * sum(x, 2.0) + sum(x > 0.5) + sum(np.outer(x, x))[1],
    "max and min": lambda x: max(x) * min(x[0], x[1]) + max(0.5, x[2]) + min(v * v for v in x),
    "max by key": lambda x: max(x, key=lambda v: math.sin(3 * v)) ** 2,
    "max of tuples": lambda x: max(zip(x, DATA, strict=True))[1] * x[0],
    "sorted": lambda x: np.dot(sorted(x), DATA) * sorted([x[0], 1.0], reverse=True)[0],
    "any and all": lambda x: x[0] ** (2 + any(x > 2) + all(v > 0.4 for v in x)),
    "comprehensions": lambda x: sum({i: [math.cos(v) for v in x][i] for i in range(2)}.values()),
    "eval": lambda x: eval("math.sin(x[0]) * np.array([x[1], 1]).sum()"),
    "eval with names": lambda x: eval("sqrt(a)", {"sqrt": math.sqrt}, {"a": x[0]}),
    "partial": lambda x: functools.partial(math.pow, x[0])(x[1]),
    "vectorize": lambda x: np.vectorize(lambda v: math.exp(v) if v > 1 else v)(x).sum(),
    "apply along": lambda x: np.apply_along_axis(lambda r: math.exp(r[0]), 1, MATRIX * x).sum(),
    "method of plain": lambda x: MATRIX.dot(x).prod() + DATA.clip(x[0], 3).sum(),
    "plain at tracked": lambda x: DATA[np.argmax(x)] * MATRIX[np.argmin(x), 1:].sum() * x[0],
    "plain at mask": lambda x: DATA[x > 0.5].sum() * DATA[np.argsort(x)] @ x,
    "list at tracked": lambda x: [1.0, 5.0, x[0]][np.argmax(x)] * x[1],
    "scalar subscripts": lambda x: x[0][()] * x[1][None][0] * x[2][..., None].sum(),
    "sparse": lambda x: (SPARSE @ x) @ (x @ SPARSE) + SPARSE.dot(x)[0],
    "sparse multiple": lambda x: np.sum((SPARSE + x[0] * SPARSE.T - SPARSE / x[1]) @ x),
    "callback over data": lambda x: np.apply_along_axis(lambda r: r * x[0], 0, MATRIX).prod(1)[1],
    "pieces of data": lambda x: np.piecewise(DATA, [DATA > 0], [lambda t: t * x[0], 0]) @ x,
    "absent keyword": lambda x: (
        np.sum(x, keepdims=np._NoValue) ** 2 * np.sum(x, keepdims=np._NoValue).ndim + x[0]
    ),
    "arguments by position": lambda x: np.var(x, None, None, None, 1) + np.clip(x, 0, 1, x * 1)[0],
    "followed into SciPy": lambda x: scipy.stats.entropy(x) + scipy.stats.zscore(x)[0],
    "frozen meets untracked": lambda x: scipy.stats.gamma(x[0], scale=x[1]).pdf(np.ones(2)).sum(),
    "statistics": lambda x: statistics.mean(x) * statistics.stdev([x[0], x[1], 1.0]),
    "iterators": lambda x: sum(np.nditer(x)) * sum(v * i for (i,), v in np.ndenumerate(x)),
    "unbound method": lambda x: np.ndarray.prod(x) + np.ndarray.dot(DATA, x),
    "unwrapping units": lambda x: getattr(x, "value", x).prod(),
    "sparse matrix": lambda x: np.sum((scipy.sparse.csr_matrix(MATRIX) * x) ** 2),
    "untracked meets complex": lambda x: np.abs(np.ones(3) * 1j + 1) @ x,
    "untracked meets sparse": lambda x: (scipy.sparse.csr_array(np.eye(3)) @ np.ones(3)) @ x,
    "no rule and no derivative": lambda x: np.fft.fft(np.floor(x)).real @ x,
}


def idiom(function):
    IDIOMS[function.__name__.replace("_", " ")] = function
    return function


@idiom
def allocating_then_filling(x):
    total = 0
    makers = [np.zeros, np.ones, np.empty, lambda shape: np.full(shape, 2.0, order="F")]
    likes = [np.zeros_like, np.ones_like, np.empty_like, np.copy, np.array]
    for a in (*(make((3, 3)) for make in makers), *(f(MATRIX) for f in likes), np.eye(3)):
        row = a[1]
        a[:] = 1
        a[1, 2] = x[0] * x[1]
        a[:, 0] = x
        total = total + row.prod()
    return total


@idiom
def subtracting_from_a_copy(x):
    r, s = DATA.copy(), DATA.astype(float)
    alias = r
    r -= x
    s *= x
    return alias @ s


@idiom
def updating_a_plain_local(x):
    r, s, t, u = DATA * 2, DATA * 3, (MATRIX + 1).reshape(9), DATA + 1
    r += x
    s[1] = x[0]
    t[2:5] -= x
    u[x > 0.5] = 0
    return r @ s + t.prod() + u @ x


@idiom
def updating_a_plain_attribute_and_item(x):
    holder, parts = Model(1.0), [DATA * 2]
    holder.r = DATA + 1
    holder.r *= x
    parts[0] += x
    return holder.r @ parts[0]


@idiom
def out_and_at(x):
    a = np.zeros(3)
    np.multiply(x, x, out=a)
    np.add.at(a, [0, 0], [x[1], x[2]])
    np.cumsum(a * x, out=a)
    return a.prod()


@idiom
def integers_that_are_tracked(x):
    order = np.zeros(2, dtype=int)
    order[0], order[1] = np.argmax(x), np.argmin(x)
    return x[order] @ DATA[order]


@idiom
def setting_the_shape(x):
    y = np.outer(x, DATA)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # NumPy 2.5's
        y.shape = (9,)
    return y[4] * y[8]


@idiom
def checking_types(x):
    assert isinstance(x, np.ndarray) and type(x) is np.ndarray
    assert isinstance(x[0], float) and isinstance(x[0], numbers.Number | np.floating)
    assert type(x[0]) is np.float64 and type(float(x[0])) is float
    assert not isinstance(x[0], np.ndarray | int) and not isinstance(x, list | float)
    assert isinstance(np.argmax(x), np.integer) and not isinstance(x[0] > 0, numbers.Real)
    assert np.isscalar(x[0]) and not np.isscalar(x)
    assert hasattr(x, "__len__") and not hasattr(x[0], "__len__") and not hasattr(x, "value")
    assert np.iterable(x) and not np.iterable(x[0]) and x.flags.c_contiguous
    if np.any(x < 0) or not np.isfinite(x).all():
        raise ValueError("out of bounds")
    return x.prod()


@functools.singledispatch
def measure(value):
    return 0 * value


measure.register(np.ndarray, np.prod)
measure.register(float, math.sin)


@idiom
def dispatching_on_types(x):
    match x, x[0]:
        case int(), _:
            return 0
        case np.ndarray(), float(first):
            return measure(x) * measure(first)


@idiom
def importing_inside(x):
    import math as m

    from numpy import array, exp

    return exp(array([m.sin(x[0]), builtins.float(x[1])])).sum()


class Base:
    def scaled(self, v):
        return math.sin(v)

    @staticmethod
    def static(v):
        return math.cos(v)

    @classmethod
    def made_from(cls, v):
        return cls(math.exp(v))


class Model(Base):
    def __init__(self, scale):
        self.scale = scale

    @property
    def scale(self):
        return math.exp(self.log_scale)

    @scale.setter
    def scale(self, value):
        self.log_scale = math.log(value)

    @functools.cached_property
    def root(self):
        return math.sqrt(self.scale)

    def scaled(self, v):
        return super().scaled(v) * self.scale

    def __call__(self, v, *, power=1):
        return math.pow(self.scaled(v), power)

    def __getitem__(self, v):
        return math.tanh(v)

    def __mul__(self, other):
        return math.hypot(self.scale, other.scale)

    def __radd__(self, other):
        return math.atan2(other, self.scale)

    def __lt__(self, other):
        return math.sin(self.scale) < other

    def __float__(self):
        return float(self.scale)


@dataclasses.dataclass
class Point:
    angle: float

    def __post_init__(self):
        self.height = math.sin(self.angle)


@idiom
def objects(x):
    a, b = Model(x[0]), Model.made_from(x[1])
    total = a(x[2], power=2) + b.root + a[x[1]] + a * b + (2.0 + a) + Base.static(x[0])
    return total * (1 + (a < 0.5)) + getattr(b, "scale") + Point(x[2]).height + float(a)  # noqa: B009


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@idiom
def definitions_inside(x):
    @doubled
    @doubled
    def inner(v):
        return math.sin(v)

    @dataclasses.dataclass
    class Local:
        height = math.cos(x[1])

    def waves():
        for v in x:
            yield math.sin(v)

    return inner(x[0]) * Local.height * isinstance(Local(), Local) + sum(waves())


@functools.lru_cache
def cached(v):
    return np.ones(3) * math.exp(v)


@idiom
def cached_helpers(x):
    return cached(x[0]) @ cached(2.0)


@idiom
def catching_a_math_error(x):
    total = x[0]
    for attempt in (lambda: math.log(x[0] - 1), lambda: math.asin(x[1]) + math.sqrt(x[2] - 0.5)):
        try:
            total += attempt()
        except ValueError:
            total *= x[2]
    try:
        math.exp(500 * x[0])
    except OverflowError:
        total *= x[1]
    return total


@idiom
def statements_of_every_kind(x, *rest, scale=2, **more):
    with np.errstate(all="ignore"):
        a, *others = x
    match others:
        case [b, c] if (d := math.sin(b)) > 0:
            a = a * d * c
    try:
        while a < 3:
            a = a * 2 if a > 1 else a + math.cos(0 * a)
    finally:
        assert a > 0, "a is positive"
    return scale * math.pow(*(a, 2), **more) * (0 < x[0] < 1 or 3)


@pytest.mark.parametrize("f", IDIOMS.values(), ids=list(IDIOMS))
def test_one_call(f):
    assert_close(rd.gradient(f, POINTS[0]), central_differences(f, POINTS[0], 1e-4))


@pytest.mark.parametrize("f", IDIOMS.values(), ids=list(IDIOMS))
def test_replay(f, executor):
    tape = executor(rd.GradientTape(f, POINTS[0]))
    for x in POINTS[::-1]:
        value, gradient = tape.value_and_gradient(x)
        assert_close(value, f(x.copy()), 1e-12)
        assert_close(gradient, central_differences(f, x, 1e-4))


@pytest.mark.parametrize(
    "name",
    ["max and min", "plain at tracked", "integers that are tracked", "updating a plain local"],
)
def test_choices_that_are_data_need_one_recording(name):
    tape = rd.GradientTape(IDIOMS[name], POINTS[0])
    for x in POINTS:
        tape.gradient(x)
    assert tape.stats.recordings == 1


@pytest.mark.parametrize("extreme", [max, min])
def test_builtin_extremes_treat_nan_as_python_does(extreme):
    def f(x):
        return np.array([extreme(x), extreme(x[0], x[1]), extreme(2, x[0]), extreme(x[0], 2)])

    tape = rd.JacobianTape(f, POINTS[0])
    for x in itertools.permutations([1.0, 3.0, np.nan]):
        np.testing.assert_array_equal(tape.value(np.array(x)), f(np.array(x)))


def test_ties_of_builtin_max_split_evenly():
    assert_close(rd.gradient(lambda x: max(x) + max(x[0], x[1]), np.ones(3)), [5 / 6, 5 / 6, 1 / 3])


@pytest.mark.parametrize(
    "function", [math.log, math.sqrt, math.exp, math.sin, math.atanh, math.gamma, math.log1p]
)
@pytest.mark.filterwarnings("error")
def test_math_raises_on_replay_exactly_where_it_would(function):
    def outcome(compute, x):
        try:
            return repr(round(float(compute(x)), 9))
        except (ValueError, OverflowError) as error:
            return type(error)

    tape = rd.GradientTape(lambda x: function(x), 0.5)
    for x in (-1.0, 0.0, 1.0, 1e4, np.inf, np.nan, -np.inf, 0.25, 1e4, 0.0):
        assert outcome(tape.value, x) == outcome(function, x)
