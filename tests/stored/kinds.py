"""One of every kind of object that pickles, and what each must do once it is opened.

Stored pickles refer to this module's functions and classes by name, so never rename them.
"""

import dataclasses
import functools
import math

import numpy as np
from numpy.testing import assert_allclose

import reversediff as rd

X = np.array([1.0, 2.0])
SLOPE = 3 * X**2

# By name, a function that makes the object and one that checks it.
KINDS = {}

# Those that only cloudpickle can write.
BY_VALUE = {}


def cubes(x, weight=1.0):
    return np.sum(weight * x**3) if x[0] > 0 else np.sum(x)


def cube(x):
    return x**3


def with_aux(x):
    return cubes(x), {"twice": 2 * x}


@dataclasses.dataclass
class Point:
    a: np.ndarray
    b: float


def of_two(a, b):
    return cubes(a) * b


def of_dict(point):
    return of_two(point["a"], point["b"])


def of_point(point):
    return of_two(point.a, point.b)


def foreign_cube(x):
    return np.array([math.pow(element, 3) for element in x])


def cube_vjp(adjoint, out, x):
    return (3 * x**2 * adjoint,)


def cube_jvp(tangents, out, x):
    return 3 * x**2 * tangents[0]


cube_ufunc = np.frompyfunc(lambda x: math.pow(x, 3), 1, 1)


@rd.elementwise(cube_ufunc)
def cube_partial(x, out):
    return 3 * x**2


def through_ufunc(x):
    return np.sum(cube_ufunc(x))


@rd.compile
@rd.grad
def decorated_gradient(x):
    return cubes(x)


@rd.subtape
def decorated_subtape(x):
    return cubes(x)


class Model:
    def __init__(self):
        self.weight = rd.Param([1.0, 1.0])
        self.tied = [self.weight]

    def __call__(self, x):
        return cubes(x, self.weight)

    def loss(self, x):
        return cubes(x, self.tied[0])


class NamedParam(rd.Param):
    def __init__(self, value, name):
        super().__init__(value)
        self.name, self._note = name, "kept"


class NamedTape(rd.GradientTape):
    def __init__(self, name):
        super().__init__(cubes, X)
        self.name, self._note = name, "kept"


def used(function, *args):
    function(*args)
    return function


def kind(make, table=KINDS):
    def add(check):
        table[check.__name__] = make, check

    return add


def gives_slope(function):
    assert_allclose(function(X), SLOPE)


def sums_cubes(function):
    assert_allclose(rd.gradient(lambda x: np.sum(function(x)), X), SLOPE)


# Tapes


def check_gradient_tape(tape, policy):
    assert tape.stats.recordings == 0
    assert_allclose(tape.gradient(X), SLOPE)
    assert tape.stats.compiled == (policy is True)
    assert_allclose(tape.gradient(-X), [1, 1])


for policy in (True, False, "auto"):
    for name, example in (("example", X), ("shape", 2)):
        KINDS[f"gradient_tape_{name}_{policy}"] = (
            functools.partial(rd.GradientTape, cubes, example, compile=policy),
            functools.partial(check_gradient_tape, policy=policy),
        )


def check_matrix(tape, method, sparse, want):
    matrix = getattr(tape, method)(X)
    assert_allclose(matrix.toarray() if sparse else matrix, np.diag(want))


for sparse in (False, True):
    for mode in ("auto", "forward", "reverse"):
        KINDS[f"jacobian_tape_{mode}_{sparse}"] = (
            functools.partial(rd.JacobianTape, cube, X, sparse=sparse, mode=mode),
            functools.partial(check_matrix, method="jacobian", sparse=sparse, want=SLOPE),
        )
    KINDS[f"hessian_tape_{sparse}"] = (
        functools.partial(rd.HessianTape, cubes, X, sparse=sparse, verify=True),
        functools.partial(check_matrix, method="hessian", sparse=sparse, want=6 * X),
    )


@kind(lambda: used(rd.compile(rd.GradientTape(cubes, X, (2.0,))).gradient, X, 2.0))
def method_of_a_compiled_tape_with_args(gradient):
    assert_allclose(gradient(X, 3.0), 3 * SLOPE)
    assert gradient.__self__.stats.compiled


@kind(lambda: rd.GradientTape(cube, 1.0))
def tape_of_a_number(tape):
    assert_allclose(tape.gradient(2.0), 12)


@kind(lambda: [rd.GradientTape(of_two, x) for x in ((X, 1.0), ((2,), ()))])
def tapes_of_a_tuple(tapes):
    for tape in tapes:
        assert_allclose(tape.gradient((X, 2.0))[0], 2 * SLOPE)


@kind(lambda: rd.GradientTape(of_dict, {"a": X, "b": 1.0}))
def tape_of_a_dict(tape):
    assert_allclose(tape.gradient({"a": X, "b": 2.0})["b"], 9)


@kind(lambda: rd.GradientTape(of_point, Point(X, 1.0)))
def tape_of_a_dataclass(tape):
    assert_allclose(tape.gradient(Point(X, 2.0)).a, 2 * SLOPE)


@kind(lambda: NamedTape("first"))
def subclass_of_a_tape(tape):
    assert (type(tape), tape.name, tape._note) == (NamedTape, "first", "kept")
    gives_slope(tape.gradient)


@kind(lambda: (rd.GradientTape(through_ufunc, X), cube_partial))
def tape_with_an_elementwise_rule(pair):
    gives_slope(pair[0].gradient)


# Params


def trained():
    model = Model()
    rd.differentiate(model, X).backward()
    return model


@kind(lambda: [rd.Param(X), rd.Param(2), rd.Param(X.astype(np.float32))])
def params(found):
    assert [(x.shape, x.dtype) for x in found] == [((2,), "f8"), ((), "f8"), ((2,), "f4")]
    assert_allclose(rd.differentiate(cubes, found[0]).grad(found[0]), SLOPE)


@kind(trained)
def shared_param_with_a_gradient(model):
    assert model.weight is model.tied[0]
    rd.differentiate(model.loss, X).backward()
    assert_allclose(model.weight.grad, X**3)


@kind(lambda: NamedParam(X, "first"))
def subclass_of_param(param):
    assert (type(param), param.name, param._note) == (NamedParam, "first", "kept")
    assert_allclose(param.value, X)


# Cycles, entered at each of their members


def in_cycle(entry):
    model = Model()
    model.itself = model.weight.owner = model
    model.tape = rd.GradientTape(model, X)
    model.grad = rd.grad(model.loss)
    model.compiled = used(rd.compile(model.grad), X)
    model.subtape = rd.subtape(model)
    model.primitive = rd.primitive(foreign_cube)
    model.primitive.vjp(functools.partial(rule_of, model))
    return getattr(model, entry), model


def rule_of(model, adjoint, out, x):
    return cube_vjp(adjoint, out, x)


def check_cycle(pair, entry):
    first, model = pair
    assert first is getattr(model, entry) and model.weight.owner is model
    sums_cubes(model.primitive)
    sums_cubes(model.subtape)
    model.weight *= 2
    for gradient in (model.tape.gradient, model.grad, model.compiled):
        assert_allclose(gradient(X), 2 * SLOPE)


for entry in ("itself", "weight", "tape", "grad", "compiled", "subtape", "primitive"):
    KINDS[f"cycle_from_{entry}"] = (
        functools.partial(in_cycle, entry),
        functools.partial(check_cycle, entry=entry),
    )


# Functions


def primitive_with(**rules):
    function = rd.primitive(foreign_cube)
    for name, rule in rules.items():
        getattr(function, name)(rule)
    return function


KINDS |= {
    "grad": (lambda: rd.grad(cubes), gives_slope),
    "compiled_grad": (lambda: used(rd.compile(rd.grad(cubes)), X), gives_slope),
    "decorated_gradient": (lambda: decorated_gradient, gives_slope),
    "partial_of_gradient": (lambda: functools.partial(rd.gradient, cubes), gives_slope),
    "compiled": (lambda: used(rd.compile(cube), X), sums_cubes),
    "subtape": (lambda: used(rd.subtape(cube), X), sums_cubes),
    "decorated_subtape": (lambda: decorated_subtape, sums_cubes),
    "checkpoint": (lambda: rd.checkpoint(cube), sums_cubes),
    "forward": (lambda: rd.forward(cube), sums_cubes),
    "primitive": (lambda: primitive_with(vjp=cube_vjp), sums_cubes),
}


@kind(lambda: [rd.grad(of_two, (1, 0)), rd.compile(rd.grad(of_two, (1, 0)))])
def grad_by_two_arguments(functions):
    for function in functions:
        by_b, by_a = function(X, 2.0)
        assert_allclose([by_b, *by_a], [9, *2 * SLOPE])


@kind(lambda: [f := rd.value_and_grad(of_two, 1), used(rd.compile(f), X, 1.0)])
def value_and_grad(functions):
    for function in functions:
        assert_allclose(function(X, 2.0), (18, 9))
        assert function.__name__ == "of_two"


@kind(lambda: [f := rd.value_and_grad(with_aux, has_aux=True), used(rd.compile(f), X)])
def value_and_grad_with_aux(functions):
    for function in functions:
        (value, aux), gradient = function(X)
        assert_allclose([value, *aux["twice"], *gradient], [9, *2 * X, *SLOPE])


@kind(lambda: rd.grad(rd.grad(rd.checkpoint(cube))))
def nested_wrappers(function):
    assert_allclose(function(2.0), 12)


@kind(lambda: primitive_with(jvp=cube_jvp))
def primitive_with_a_forward_rule(function):
    assert_allclose(rd.JacobianTape(function, X, mode="forward").jacobian(X), np.diag(SLOPE))


@kind(lambda: rd.skip(foreign_cube))
def skip(function):
    assert_allclose(rd.gradient(lambda x: x @ function(x), X), X**3)


def labelled(function):
    function.label, function.__name__ = "first", "renamed"
    return function


@kind(lambda: [labelled(wrap(cubes)) for wrap in (rd.grad, rd.compile, rd.subtape, rd.skip)])
def attributes_of_functions(functions):
    assert {(function.label, function.__name__) for function in functions} == {("first", "renamed")}


# The rest


@kind(lambda: rd.GradientTape(cubes, X, compile=False).stats)
def stats(found):
    assert (found.recordings, found.compiled) == (1, False)


@kind(lambda: (profile := rd.GradientTape(cubes, X).profile(X), profile[0]))
def profile(pair):
    assert pair[0][0] == pair[1] and pair[1].total > 0 and "x**3" in repr(pair[0])


def tape_by_hand():
    rd.track(X, tape := rd.InstructionTape())
    return tape


@kind(tape_by_hand)
def instruction_tape_with_no_instructions(tape):
    x = rd.track(X, tape)
    total = np.sum(x**3)
    tape.forward_pass(X, 2 * X)
    tape.reverse_pass(total)
    assert_allclose(x.deriv, 4 * SLOPE)


@kind(lambda: [getattr(rd, name)("why") for name in rd.__all__ if name.endswith(("Error", "ning"))])
def errors(found):
    assert len(found) >= 7
    for error in found:
        assert type(error) is getattr(rd, type(error).__name__) and error.args == ("why",)


@kind(lambda: {name: getattr(rd, name) for name in rd.__all__})
def public_names(found):
    assert len(found) >= 40 and all(item is getattr(rd, name) for name, item in found.items())


@kind(lambda: [rd.optimize.minimize, rd.optimize.curve_fit, rd.integrate.solve_ivp])
def drop_ins(found):
    assert found == [rd.optimize.minimize, rd.optimize.curve_fit, rd.integrate.solve_ivp]


# What cloudpickle writes out whole

SCRIPT = """
import numpy as np, reversediff as rd
from reversediff import gradient, stop_gradient

@rd.primitive
def square(x):
    return x**2

square.vjp(lambda adjoint, out, x: (2 * x * adjoint,))

@rd.subtape
def power(x, n):
    return square(x) if n == 2 else x * power(x, n - 1)

@rd.checkpoint
def total(x):
    return np.sum(power(x, 3)) * stop_gradient(1.0)

def slope(x):
    return gradient(total, x)
"""


def from_script(name):
    exec(SCRIPT, namespace := {"__name__": "__main__"})
    return namespace[name]


def closure():
    weight = rd.Param([1.0, 1.0])
    return lambda x: np.sum(weight * x**3)


BY_VALUE |= {
    "tape_of_a_closure": (lambda: rd.GradientTape(closure(), X).gradient, gives_slope),
    "compiled_lambda": (lambda: used(rd.compile(rd.grad(closure())), X), gives_slope),
    "forward_lambda": (lambda: rd.forward(lambda x: x**3), sums_cubes),
    "decorated_in_a_script": (lambda: from_script("total"), sums_cubes),
    "imported_in_a_script": (lambda: from_script("slope"), gives_slope),
}
