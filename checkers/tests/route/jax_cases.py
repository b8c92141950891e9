"""Cases for `gradcheck.check`, model-written and model-labelled by their names. Each returns (fn, args, options)."""

import jax
import jax.numpy as jnp
import numpy as np

BF16 = jnp.bfloat16


def normal(*shape, dtype=jnp.float32):
    return jnp.asarray(np.random.default_rng(sum(shape)).standard_normal(shape), dtype)


@jax.custom_vjp
def spoiled(x):
    return x


spoiled.defvjp(lambda x: (x, None), lambda _, dy: (1.25 * dy if dy.dtype == BF16 else dy,))


@jax.jit
def noisy_layer(x, w):
    key = jax.random.key(0)
    h = jnp.tanh((x.astype(BF16) @ w.astype(BF16)).astype(jnp.float32))
    return jnp.where(jax.random.bernoulli(key, 0.9, h.shape), h, 0) * jax.random.normal(key, (16, 1), x.dtype)


def right_casts_and_draws_inside():
    return noisy_layer, (normal(16, 8, dtype=BF16), normal(8, 24) / 3), {}


def wrong_casts_and_draws_inside():
    return lambda x, w: noisy_layer(spoiled(x), w), *right_casts_and_draws_inside()[1:]


def right_float32_model_in_bfloat16_inside():
    return noisy_layer, (normal(16, 8), normal(8, 24) / 3), {}
