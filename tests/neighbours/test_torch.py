import pickle

import numpy as np
import pytest

import reversediff as rd
from tests.neighbours.support import RATES, START, loss, simulate
from tests.support import assert_close, central_differences

torch = pytest.importorskip("torch")
to_torch = rd.interop.to_torch


def moving(array, **options):
    return torch.tensor(array, requires_grad=True, **options)


def test_each_mode_passes_torchs_own_checks():
    layer, inputs = to_torch(simulate), (moving(RATES), moving(START))
    assert_close(layer(*inputs).detach(), simulate(RATES, START))
    assert torch.autograd.gradcheck(layer, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(layer, inputs, check_fwd_over_rev=True)


def test_later_calls_are_replayed():
    calls = []
    layer = to_torch(lambda x: calls.append(0) or loss(x))
    for step in range(30):
        layer(x := moving(RATES + step / 10**4)).backward()
    assert_close(x.grad, central_differences(loss, RATES + 0.0029))
    assert len(calls) <= 4


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_the_dtype_is_kept(dtype):
    x = moving(RATES, dtype=getattr(torch, dtype))
    (y := to_torch(loss)(x)).backward()
    assert y.dtype == x.grad.dtype == x.dtype
    assert_close(x.grad.double(), central_differences(loss, RATES), 0.05)


def test_nested_arguments_and_results():
    def f(p, picks, *, scale, name):
        return {"sum": scale * np.sum(p["a"][picks] ** 2), name: (p["a"] * p["b"], None)}

    a, b = moving([1.0, 2.0, 3.0]), moving(4.0)
    result = to_torch(f)({"a": a, "b": b}, torch.tensor([0, 2]), scale=0.5, name="product")
    assert result["product"][1] is None
    (result["sum"] + result["product"][0][1]).backward()
    assert (a.grad.tolist(), b.grad.item()) == ([1, 4, 3], 2)


def test_functional_transforms():
    layer, rows = to_torch(loss), RATES + np.linspace(0, 0.1, 3)[:, None]
    gradients = torch.func.vmap(torch.func.grad(layer))(torch.tensor(rows))
    assert_close(gradients, [central_differences(loss, row) for row in rows])
    hessian = central_differences(lambda x: central_differences(loss, x), RATES)
    assert_close(torch.func.hessian(layer)(torch.tensor(RATES)), hessian, 1e-6)


def test_writes_reach_neither_the_input_nor_the_saved_output():
    def doubling(x):
        x *= 2
        return x**2

    x = moving([1.0, -2.0])
    to_torch(doubling)(x).mul_(3).sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, -2], [24, -48])


def test_changed_data_is_followed():
    weights = np.ones(2)
    layer = to_torch(lambda x: weights @ x**2)
    for weight in 1, 2, 3:
        weights[0] = weight
        layer(x := moving([1.0, 1.0])).backward()
        assert x.grad.tolist() == [2 * weight, 2]


def test_a_function_that_draws_noise_is_refused(rng):
    y = to_torch(lambda x: np.sum(x * rng.normal(size=2)))(moving(RATES))
    with pytest.raises(rd.ImpureFunctionError, match="Pass any noise in as an argument"):
        y.backward()
    noise = rng.normal(size=2)
    to_torch(lambda x, noise: np.sum(x * noise))(x := moving(RATES), noise).backward()
    assert_close(x.grad, noise)


def test_a_layer_can_be_pickled():
    layer = pickle.loads(pickle.dumps(to_torch(loss)))
    assert_close(layer(torch.tensor(RATES)).item(), loss(RATES))


def test_data_that_changes_between_the_passes():
    centre, weights = np.zeros(1), np.ones(1)
    layer, x = to_torch(lambda x, w: 1e6 + np.sum(w * x + x * centre)), moving([0.0])
    y = layer(x, weights)
    weights[0] = 5
    y.backward()
    assert x.grad.item() == 1
    for level in 1, 2, 3:
        y, centre[0] = layer(x, weights), level
        with pytest.raises(rd.ImpureFunctionError):
            y.backward()


def test_noise_that_does_not_show_in_the_value_is_refused(rng):
    with pytest.raises(rd.ImpureFunctionError):
        to_torch(lambda x: x * rng.normal())(moving(0.0)).backward()
