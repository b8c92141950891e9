"""Each row of JAX's table of refusals."""

import jax
import jax.numpy as jnp
import numpy as np
from gradcheck_adapter.frameworks.jax.prose import PHRASES
from jax.extend.core import Primitive
from refusals import assert_each_row_reads_its_call

__test__ = jax.__version_info__ >= (0, 6)  # Before, a callback was batched without a word.


def test_each_row():
    x = jnp.ones(2)
    backward_only = jax.custom_vjp(lambda x: x)
    backward_only.defvjp(lambda x: (x, None), lambda _, dy: (dy,))

    def on_the_host(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    calls = [
        lambda: jax.grad(lambda x: jnp.nextafter(x, 2.0))(1.0),
        lambda: jax.vmap(Primitive("mine").bind)(x),
        lambda: jax.grad(on_the_host)(1.0),
        lambda: jax.jvp(backward_only, [x], [x]),
        lambda: jax.jit(lambda x: 1 if x[0] else 2)(x),
        lambda: jax.jit(lambda n: jnp.ones(n))(2),
        lambda: jax.vmap(on_the_host)(x),
    ]
    assert_each_row_reads_its_call(PHRASES, calls, lambda: x @ jnp.ones(3))
