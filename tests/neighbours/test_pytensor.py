import pickle

import numpy as np
import pytest

import reversediff as rd
from tests.neighbours.support import RATES, START, loss, simulate
from tests.support import assert_close, central_differences

pytensor, pm = pytest.importorskip("pytensor"), pytest.importorskip("pymc")
pt, to_pytensor = pytensor.tensor, rd.interop.to_pytensor


@pytest.fixture(autouse=True)
def without_a_compiler():
    with pytensor.config.change_flags(cxx=""):
        yield


@pytest.mark.parametrize("shape", [(2,), (None,)])
def test_value_gradient_and_hessian(shape):
    x = pt.tensor("x", shape=shape)
    y = (to_pytensor(simulate)(x, START) ** 2).sum()
    outputs = [y, pytensor.grad(y, x), pytensor.gradient.hessian(y, x)]
    value, gradient, hessian = pytensor.function([x], outputs)(RATES)
    assert_close(value, loss(RATES))
    assert_close(gradient, central_differences(loss, RATES))
    assert_close(hessian, central_differences(lambda x: central_differences(loss, x), RATES), 1e-6)


def test_forward_mode():
    x, v = pt.vector("x"), pt.vector("v")
    tangent = pytensor.gradient.Rop(to_pytensor(loss)(x), x, v, use_op_rop_implementation=True)
    assert_close(tangent.eval({x: RATES, v: [0, 1]}), central_differences(loss, RATES)[1])


def test_integers_unused_results_and_float32():
    x, picks = pt.fvector("x"), pt.lvector("picks")
    total, _ = to_pytensor(lambda x, picks: (np.sum(x[picks] ** 2), 2 * x))(x, picks)
    gradient = pytensor.grad(total, x).eval({x: np.float32([1, 2, 3]), picks: [2, 2]})
    assert (total.dtype, gradient.dtype, gradient.tolist()) == ("float32", "float32", [0, 0, 12])


def test_a_likelihood_in_pymc_survives_a_pickle():
    with pm.Model(coords={"pool": list("abc")}) as model:
        rates, start = pm.Flat("rates", shape=2), pm.Flat("start", dims="pool")
        pm.Potential("fit", -to_pytensor(loss)(rates, start))
    x = pt.vector("x")
    gradient = model.compile_dlogp()({"rates": RATES, "start": START})
    assert_close(gradient, -central_differences(lambda x: loss(x[:2], x[2:]), [*RATES, *START]))
    x, y = pickle.loads(pickle.dumps((x, pytensor.grad(to_pytensor(loss)(x), x))))
    assert_close(y.eval({x: RATES}), central_differences(loss, RATES))


def test_a_function_that_needs_a_certain_length():
    layer, x = to_pytensor(lambda x: x @ np.arange(5.0)), pt.vector("x")
    with pytest.raises(ValueError) as failure:
        layer(x)
    assert "as constants" in failure.value.__notes__[0]
    layer(pt.constant(np.ones(5)))
    assert layer(x).eval({x: np.ones(5)}) == 10
