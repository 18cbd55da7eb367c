import numpy as np
import pytest

import reversediff as rd
from tests.neighbours.support import RATES, START, loss, simulate
from tests.support import assert_close, central_differences

jax = pytest.importorskip("jax")
jax.config.update("jax_enable_x64", True)
jnp, to_jax = jax.numpy, rd.interop.to_jax

compiled_or_not = pytest.mark.parametrize("jit", [jax.jit, lambda f: f], ids=["jit", "eager"])


@compiled_or_not
@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_jacobians_in_each_argument(jit, mode):
    by_rates, by_start = jit(mode(to_jax(simulate), (0, 1)))(jnp.array(RATES), jnp.array(START))
    assert_close(by_rates, central_differences(lambda x: simulate(x, START), RATES))
    assert_close(by_start, central_differences(lambda x: simulate(RATES, x), START))


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_second_derivatives(outer, inner):
    hessian = central_differences(lambda x: central_differences(loss, x), RATES)
    assert_close(jax.jit(outer(inner(to_jax(loss))))(RATES), hessian, 1e-6)


@compiled_or_not
def test_vmap_inside_and_outside_grad(jit):
    layer, rows = to_jax(loss), RATES + np.linspace(0, 0.1, 3)[:, None]
    expected = np.array([central_differences(loss, row) for row in rows])
    start, rows = jnp.array(START), jnp.array(rows)
    assert_close(jit(jax.vmap(jax.grad(layer), (0, None)))(rows, start), expected)
    assert_close(jit(jax.grad(lambda x: jax.vmap(layer, 1)(x.T).sum()))(rows), expected)


@compiled_or_not
def test_the_dtype_is_kept(jit):
    value, gradient = jit(jax.value_and_grad(to_jax(loss)))(jnp.array(RATES, "float32"))
    assert value.dtype == gradient.dtype == "float32"
    assert_close(gradient, central_differences(loss, RATES), 1e-5)


@compiled_or_not
def test_nested_arguments_and_results(jit):
    layer = to_jax(lambda p, picks, power: {"sum": np.sum(p["a"][picks] ** power), "b": 3 * p["b"]})

    def total(p):
        result = layer(p, jnp.array([0, 2]), power=2)
        return result["sum"] + result["b"]

    gradient = jit(jax.grad(total))({"a": jnp.array([1.0, 2, 3]), "b": 1.0})
    assert (gradient["a"].tolist(), gradient["b"]) == ([2, 0, 6], 3)


def test_a_function_that_needs_real_values_to_show_its_shape():
    def fussy(x):
        assert x[0] > 5
        return x[:1] ** 2

    layer, x = to_jax(fussy), jnp.array([6.0, 0])
    with pytest.raises(AssertionError) as failure:
        jax.jit(layer)(x)
    assert "first call the wrapped function once" in failure.value.__notes__[0]
    layer(x)
    assert jax.jit(layer)(x).tolist() == [36]


def test_a_shape_that_depends_on_values_is_refused_under_jit():
    with pytest.raises(Exception, match="depend only on the shapes"):
        jax.jit(to_jax(lambda x: x[x > 0]))(jnp.array([1.0, -1])).block_until_ready()
