import jax
import jax.export
import jax.numpy as jnp


@jax.custom_vjp
def square(x):
    return x * x


square.defvjp(lambda x: (x * x, x), lambda x, dy: (dy * x,))


@jax.custom_jvp
def sine(x):
    return jnp.sin(x)


sine.defjvps(lambda dx, y, x: jnp.cos(x) * dx)

step = jax.jit(jax.value_and_grad(lambda w, x: jax.nn.relu(jax.vmap(sine)(square(w * x))).sum()))
weight = jnp.ones(3)
for seed in range(3):
    loss, gradient = step(weight, jax.random.normal(jax.random.key(seed), (4, 3)))
    weight -= 0.1 * gradient
    print(loss)

# What the program asks to see or to keep is as it would be unwatched, though it has been traced to run before.
double = jax.jit(lambda x: 2 * sine(x))
print(double(jnp.ones(2)), jax.make_jaxpr(double)(jnp.ones(2)).effects, double.lower(jnp.ones(5)).as_text())
print(jax.export.export(double)(jnp.ones(2)).call(jnp.ones(2)))
