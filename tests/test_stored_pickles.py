"""Pickles as an earlier release wrote them. They must open for ever, so never regenerate them."""

import io
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import reversediff as rd
from reversediff.migration import FORMAT_1_NAMES
from tests.stored.kinds import BY_VALUE, KINDS
from tests.support import assert_close

STORED = Path(__file__).parent / "stored"
X = np.array([1.0, 2.0])


def cubes(x, weight=1.0):
    return np.sum(weight * x**3)


def stored(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def test_tapes_of_format_1():
    gradient, jacobian, hessian = stored("tapes_1")
    assert gradient.stats.recordings == 0
    assert_close(gradient.gradient(X), 3 * X**2)
    assert gradient.stats.compiled
    assert_close(jacobian.jacobian(X).toarray(), [3 * X**2])
    assert_close(hessian.hessian(X, 2.0), np.diag(12 * X))


def test_what_a_function_of_format_1_may_hold():
    weight, grad, compiled, called = stored("functions_1")
    assert_close(rd.differentiate(cubes, X, weight).grad(weight), X**3)
    assert_close(grad(X), 3 * X**2)
    assert_close(compiled(X), 3 * X**2)
    assert_close(rd.gradient(called, X), 3 * X**2)


def stored_kinds():
    for file in sorted(STORED.glob("kinds_*.pickle")):
        if file.suffixes[:-1] in ([], [f".{sys.implementation.cache_tag}"]):
            for name, dumps in stored(file.stem).items():
                yield pytest.param(name, dumps, id=f"{file.stem}-{name}")


@pytest.mark.parametrize(("name", "dumps"), list(stored_kinds()))
def test_every_stored_kind_opens_and_pickles_again(name, dumps):
    _, check = (KINDS | BY_VALUE)[name]
    opened = [pickle.loads(dump) for dump in dumps]
    again = [cloudpickle.dumps(item) for item in opened]
    check(opened[0])
    check(pickle.loads(again[-1]))


def test_every_name_of_format_1_is_found_by_a_new_process():
    script = """
import pickle, sys
for line in sys.stdin:
    assert callable(pickle.loads("creversediff.{}\\n{}\\n.".format(*line.split()).encode()))
"""
    names = sorted(f"{path} {name}" for path, table in FORMAT_1_NAMES.items() for name in table)
    # The first is in a module that is gone, and it is asked for before the package is imported.
    lines = "\n".join(["api.inspection.timing Profile", *names])
    subprocess.run([sys.executable, "-c", script], input=lines, text=True, check=True)


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module == "reversediff":
            assert name.partition(".")[0] in rd.__all__ and "._" not in name
        elif module.startswith("reversediff"):
            assert name in sys.modules[module].__all__
            assert module.partition(".")[2] in ("optimize", "integrate", "distributed")
        return super().find_class(module, name)


@pytest.mark.parametrize("name", KINDS | BY_VALUE)
def test_a_new_pickle_holds_no_private_name(name):
    make, _ = (KINDS | BY_VALUE)[name]
    item = make()
    PublicOnly(io.BytesIO(cloudpickle.dumps(item))).load()
    for protocol in (0, pickle.HIGHEST_PROTOCOL) if name in KINDS else ():
        PublicOnly(io.BytesIO(dump := pickle.dumps(item, protocol))).load()
        words = {word for _, word, _ in pickletools.genops(dump) if isinstance(word, str)}
        private = {word for word in words if word.startswith("_") and not word.startswith("__")}
        # Beside NumPy's names, there is only what the user's own subclass holds.
        assert {*filter(str.isidentifier, private)} <= {"_reconstruct", "_frombuffer", "_note"}


@pytest.mark.parametrize("name", ["gradient_tape_shape_auto", "params", "grad", "primitive"])
def test_a_later_format_is_refused(name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("reversediff.pickles.FORMAT", 3)
        patch.setattr(rd, "__version__", "9.9")
        dump = pickle.dumps(KINDS[name][0]())
    with pytest.raises(rd.ReverseDiffError, match=r"reversediff 9\.9.*upgrade"):
        pickle.loads(dump)


def test_instructions_recorded_by_hand_are_refused():
    np.sin(rd.track(X, tape := rd.InstructionTape()))
    with pytest.raises(TypeError, match="use a GradientTape"):
        pickle.dumps(tape)


DECORATED = """
import pickle, sys, cloudpickle, numpy as np, reversediff as rd

@rd.grad
def slope(x): return np.sum(x**3)

@rd.compile
@rd.value_and_grad
def both(x): return np.sum(x**3)

@rd.subtape
def power(x, n=3): return x if n == 1 else x * power(x, n - 1)

@rd.checkpoint
def checkpointed(x): return x**3

@rd.forward
def mapped(x): return x**3

@rd.skip
def skipped(x): return x**3

@rd.primitive
def ruled(x): return x**3

ruled.vjp(lambda adjoint, out, x: (3 * x**2 * adjoint,))

class Model:
    @rd.subtape
    def cube(self, x): return x**3

functions = [slope, both, skipped, power, checkpointed, mapped, ruled]
assert pickle.loads(pickle.dumps([*functions, Model.cube])) == [*functions, Model.cube]
if __name__ == "__main__":
    sys.stdout.buffer.write(cloudpickle.dumps([*functions, Model().cube]))
"""


def check_decorated(slope, both, skipped, *cubers):
    assert_close([slope(X), both(X)[1], skipped(X)], [3 * X**2, 3 * X**2, X**3])
    for cube in cubers:
        assert_close(rd.jacobian(cube, X), np.diag(3 * X**2))


def test_decorated_functions_of_a_script_pickle_by_name_and_cloudpickle_whole():
    script = subprocess.run([sys.executable, "-c", DECORATED], stdout=subprocess.PIPE, check=True)
    check_decorated(*pickle.loads(script.stdout))


def test_decorated_functions_of_a_module_travel_as_its_plain_ones_do(monkeypatch):
    module = type(sys)("decorated")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "decorated", module)
        exec(DECORATED, vars(module))
        assert pickle.loads(cloudpickle.dumps(module.functions)) == module.functions
        cloudpickle.register_pickle_by_value(module)
        dump = cloudpickle.dumps(module.functions)
        cloudpickle.unregister_pickle_by_value(module)
    check_decorated(*pickle.loads(dump))
