import jax
import jax.numpy as jnp


def solver(name):
    """Its rule ignores the first guess, and the second result."""

    def solve(guess, a):
        root = jax.lax.fori_loop(0, 8, lambda _, x: (x + a / x) / 2, guess)
        return root, root + a

    solve.__name__ = name
    custom = jax.custom_vjp(solve)
    custom.defvjp(lambda guess, a: (solve(guess, a),) * 2, lambda ys, dys: (None, dys[0] / (2 * ys[0])))
    return custom


for name, output in (("unused", 0), ("used", 1)):
    print(jax.jit(jax.grad(lambda a, name=name, k=output: solver(name)(jnp.ones(()) * 1.5, a)[k]))(2.0))
