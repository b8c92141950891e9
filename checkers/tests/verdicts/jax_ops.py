"""The functions that jax.jsonl calls."""

import jax
import jax.numpy as jnp
from jax import lax


def _dense(x, weight):
    return jnp.tanh(weight @ x)


batched_dense = jax.vmap(_dense, in_axes=(0, None))


# Results by name.


@jax.custom_jvp
def _length(x):
    return jnp.sqrt(jnp.sum(x * x, -1))


@_length.defjvp
def _length_jvp(primals, tangents):
    (x,), (dx,) = primals, tangents
    return _length(x), jnp.sum(x * dx, -1)


def row_summary(x):
    return {"centre": x.mean(-1), "length": _length(x)}


def row_summary_fixed(x):
    return {"centre": x.mean(-1), "length": jnp.linalg.norm(x, axis=-1)}


# Written for JAX's default of 32 bits.


def moving_average(x, decay):
    def step(average, row):
        average = decay * average + (1 - decay) * row
        return average, average

    return lax.scan(step, jnp.zeros(x.shape[1], jnp.float32), x)[1]


def box_blur(x):
    kernel = jnp.ones((1, 1, 3)) / 3
    return lax.conv(x[:, None, :], kernel, (1,), "SAME")[:, 0, :]


def with_metric(x):
    return jnp.tanh(x), lax.stop_gradient(jnp.sum(x * x))
