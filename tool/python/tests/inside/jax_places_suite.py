"""Places and stops in JAX. The cases are model-written."""

import sys

import gradcheck
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import stop_gradient
from judging import cases_in, hold_to_its_labels


def around(middle, **options):
    def model(weight, x):
        h = x @ weight
        return jnp.tanh(middle(h + jax.nn.softmax(h - stop_gradient(h.max())))) + h

    random = np.random.default_rng(0)
    return model, [jnp.asarray(random.normal(size=shape), jnp.float32) for shape in ((3, 4), (2, 3))], options


def wrong_stop_under_vmap_and_remat():
    def row(x):
        return x * stop_gradient(x.sum())  # here

    return around(jax.vmap(jax.checkpoint(row)))


def wrong_stop_in_a_branch():
    def taken(x):
        return x * stop_gradient(x)  # here

    return around(lambda x: jax.lax.cond(x.size > 0, taken, lambda x: stop_gradient(x), x))


def wrong_tangent_rule_in_a_loop():
    sine = jax.custom_jvp(jnp.sin)

    @sine.defjvp
    def rule(primals, tangents):  # here
        return jnp.sin(primals[0]), tangents[0]

    return around(jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, h: sine(h), x)))


def wrong_rule_under_vmap_and_a_stop():
    sine = jax.custom_vjp(jnp.sin)

    def backward(x, dy):  # here
        return (dy * jnp.sin(x),)

    def centre(x):
        return x - stop_gradient(x.mean())  # here

    sine.defvjp(lambda x: (jnp.sin(x), x), backward)
    return around(lambda x: jax.vmap(sine)(centre(x)))


def wrong_nan_of_a_norm():
    """makes a NaN"""

    def distance(x):
        return x + jnp.sqrt(jnp.square(x - x).sum())  # here

    return around(distance)


def right_stop_in_a_scan():
    def quantise(state, x):
        return state + x, state * (x + stop_gradient(jnp.round(x) - x))

    return around(lambda x: jax.lax.scan(quantise, x[0], x)[1], stops=["quantise"])


def right_rule_by_name():
    @jax.custom_vjp
    def spike(x):
        return (x > 0).astype(x.dtype)

    spike.defvjp(lambda x: (spike(x), x), lambda x, dy: (dy / (1 + x * x),))
    return around(spike, stops=["spike"])


@pytest.mark.parametrize(("name", "case"), cases_in(sys.modules[__name__]).items())
def test_a_model_gets_its_verdict_and_its_places(name, case):
    fn, args, options = case()
    hold_to_its_labels(case, gradcheck.check(fn, *args, **options))
