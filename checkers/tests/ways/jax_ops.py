import jax
import jax.numpy as jnp


def mixed(z, x):
    return z * z.conj() * x + jnp.exp(z), jnp.abs(z)


def _square(conjugates):
    square = jax.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, z), lambda z, dy: (2 * dy * (z.conj() if conjugates else z),))
    return square


square = _square(False)
square_as_in_torch = _square(True)


@jax.custom_batching.custom_vmap
def _centred(x):
    return x - x.mean()


@_centred.def_vmap
def _(size, is_batched, x):
    return x - x.mean(), True


@jax.custom_vjp
def centred_over_the_batch(x):
    return x - x.mean()


centred_over_the_batch.defvjp(lambda x: (x - x.mean(), None), lambda _, dy: (_centred(dy),))


def branching(x):
    return jnp.sin(x) if x.sum() > 0 else jnp.cos(x)
