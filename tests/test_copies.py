"""Tapes and functions that are pickled, copied, and sent to other processes."""

import copy
import multiprocessing
import pickle

import cloudpickle
import joblib
import numpy as np
import pytest

import reversediff as rd
from tests.pitfalls.support import in_threads
from tests.support import assert_close

X = np.array([1.0, 2.0, 3.0])
WEIGHTS = np.ones(3)

CLONES = [copy.copy, copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))]


def looped(x, power=2):
    total = 0.0
    for _ in range(50):
        total = 0.5 * total + np.sum(WEIGHTS * x**power) / 2
    return total if x[0] > 0 else -total


@rd.compile
@rd.grad
def decorated(x):
    return np.sum(x**2)


@pytest.fixture
def weights():
    yield WEIGHTS
    WEIGHTS[:] = 1


@pytest.mark.parametrize("clone", CLONES[:2])
def test_a_copy_follows_closed_over_data(executor, clone, weights):
    tape = executor(rd.GradientTape(looped, X))
    tape.gradient(X)
    twin = clone(tape)
    assert_close(twin.gradient(2 * X), 4 * X)
    assert twin.stats == tape.stats
    weights *= 2
    assert_close(twin.gradient(2 * X), 8 * X)
    assert_close(twin.gradient(-X), 4 * X)
    assert_close(tape.gradient(X), 4 * X)


def test_a_pickle_records_again_from_the_function(weights):
    dump = pickle.dumps(rd.HessianTape(looped, X, sparse=True, verify=True))
    weights *= 2
    tape = pickle.loads(dump)
    assert tape.stats.recordings == 0
    assert_close(tape.hessian(X).toarray(), 4 * np.eye(3))
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        tape.hessian(X[:2])
    weights *= 2
    assert_close(tape.value(X), looped(X))


def test_a_pickle_of_a_compiled_tape_holds_no_machine_code():
    plain, compiled = (rd.GradientTape(looped, X, compile=flag) for flag in (False, True))
    compiled.gradient(X)
    assert len(pickle.dumps(compiled)) == len(pickle.dumps(plain))


@pytest.mark.parametrize("clone", CLONES[1:])
def test_every_kind_of_tape_and_compiled_function_can_be_copied(clone):
    jacobian = clone(rd.JacobianTape(looped, X, (3,), mode="reverse"))
    assert_close(jacobian.jacobian(-X, 3), -3 * X**2)
    assert_close(clone(rd.HessianTape(looped, 3)).hvp(X, X), 2 * X)
    assert_close(clone(rd.grad(looped))(X), 2 * X)
    assert clone(decorated) is decorated
    for function, want in [(rd.compile(rd.grad(looped)), 2 * X), (rd.compile(looped), 14)]:
        function(X, power=2)
        twin = clone(function)
        function.cache_clear()
        assert_close(twin(X, power=2), want)
        assert twin.stats.recordings == 1


def test_a_tape_with_a_local_class_among_its_args_pickles():
    class Setting:
        power = 3

    tape = rd.GradientTape(lambda x, setting: np.sum(x**setting.power), X, (Setting(),))
    assert_close(pickle.loads(cloudpickle.dumps(tape)).gradient(X, Setting()), 3 * X**2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_a_compiled_tape_works_in_a_pool_after_threads_have_run(method):
    tape = rd.compile(rd.GradientTape(looped, X))
    in_threads(lambda k: tape.gradient(X + k))
    with multiprocessing.get_context(method).Pool(1) as pool:
        found = pool.map_async(tape.gradient, [X, -X]).get(timeout=120)
    assert_close(found, [2 * X, 2 * X])


def test_joblib_takes_a_tape_of_a_lambda():
    tape = rd.GradientTape(lambda x: np.sum(x**3) if x[0] > 0 else np.sum(x), X)
    found = joblib.Parallel(2)(joblib.delayed(tape.gradient)(x) for x in (X, -X))
    assert_close(found, [3 * X**2, np.ones(3)])
