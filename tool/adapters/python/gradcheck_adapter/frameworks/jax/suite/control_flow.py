"""Branches, loops and custom rules, each around a small function."""

import jax
import jax.numpy as jnp
from jax import lax


@jax.custom_jvp
def _signed_square(x: jax.Array) -> jax.Array:
    return jnp.sign(x.sum()) * x * x


@_signed_square.defjvp
def _signed_square_rule(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (x,), (dx,) = primals, tangents
    return _signed_square(x), lax.cond(x.sum() > 0, lambda: 2 * x * dx, lambda: -2 * x * dx)


@jax.custom_vjp
def _sine(x: jax.Array) -> jax.Array:
    return jnp.sin(x)


_sine.defvjp(lambda x: (_sine(x), x), lambda x, dy: (dy * jnp.cos(x),))


def _recur(state: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.sin(state + row), state * row


def _step(i: jax.Array, state: jax.Array) -> jax.Array:
    return jnp.sin(state + i)


GRADCHECK_OPS = {
    "jax.custom_jvp": _signed_square,
    "jax.custom_vjp": _sine,
    "jax.checkpoint": lambda x: jax.checkpoint(jnp.sin)(x),
    "jax.lax.cond": lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.square, x),
    "jax.lax.switch": lambda x, i: lax.switch(i, [jnp.sin, jnp.square, jnp.cos], x),
    "jax.lax.map": lambda x: lax.map(jnp.sin, x),
    "jax.lax.fori_loop": lambda x, steps: lax.fori_loop(0, steps, _step, x),
    "jax.lax.scan": lambda x, y, reverse: lax.scan(_recur, y, x, reverse=reverse),
    "jax.lax.associative_scan": lambda x, reverse: lax.associative_scan(jnp.multiply, x, reverse=reverse),
}
