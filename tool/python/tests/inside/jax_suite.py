"""The Python package on JAX. test_package.py runs this in JAX's environment."""

import dataclasses

import gradcheck
import jax
import jax.numpy as jnp
import pytest
from gradcheck.jax import check_grads


@jax.custom_vjp
def skewed(x):
    return x


skewed.defvjp(lambda x: (x, None), lambda _, dy: (dy * 1.01,))
X = jnp.array([0.3, -1.2, 0.8])


def test_a_pytree_is_named_by_its_paths():
    def loss(params, x, key):
        hidden = jnp.tanh(params["layers"][0] * x) * jax.random.bernoulli(key, 0.9, x.shape)
        return hidden * skewed(params["scale"])

    result = gradcheck.check(jax.jit(loss), {"layers": [X + 1], "scale": X}, X, jax.random.key(0))
    assert result.wrt == ["params.layers.0", "params.scale", "x"]
    assert [finding.input for finding in result.findings] == ["params.scale"]
    assert not jax.config.jax_enable_x64


def test_a_callable_pytree_has_parameters():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        weight: jax.Array

        def __call__(self, x):
            return skewed(self.weight) * x

    assert [finding.input for finding in gradcheck.check(Layer(X), X).findings] == ["weight"]


def test_the_drop_in_answers_as_jax_does():
    check_grads(jnp.sin, (X,), order=2, modes=["rev"])
    check_grads(jnp.multiply, (X * 1j, 2.0), order=1)
    with pytest.warns(UserWarning, match="above 2"):
        check_grads(jnp.sin, (X,), order=3, modes=["fwd"])
    with pytest.raises(TypeError, match="forward-mode"):
        check_grads(lambda x: 0 * skewed(x), (X,), order=1, modes=["fwd"])
    with pytest.raises(AssertionError, match="constant factor"):
        check_grads(skewed, (X,), order=1, modes=["rev"])
