"""The Python package on JAX. test_package.py runs this in JAX's environment."""

import dataclasses

import gradcheck
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gradcheck.jax import check_grads
from training import assert_no_trace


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


def sine(shift=0.0, slope=jnp.cos):
    f = jax.custom_vjp(lambda x: jnp.sin(x))
    f.defvjp(lambda x: (jnp.sin(x) + shift, x), lambda x, dy: (dy * slope(x),))
    return f


def test_a_forward_rule_must_give_the_functions_value():
    assert [finding.kind for finding in gradcheck.check(sine(shift=0.02), X).findings] == ["wrong_forward"]


def test_a_result_inside_a_registered_pytree_is_checked():
    for op, verdict in ((jnp.sin, "pass"), (skewed, "fail")):
        assert gradcheck.check(lambda x, op: (x, jax.tree_util.Partial(jnp.add, op(x))), X, op).verdict == verdict


def test_a_weak_type_stays_weak():
    def scaled(a):
        return (skewed(a) if a.weak_type else a) * X

    assert [gradcheck.check(scaled, a).verdict for a in (jnp.asarray(2.0), jnp.float32(2))] == ["fail", "pass"]


def test_what_cannot_be_checked_is_named():
    w = X.astype(jnp.float8_e4m3fn)

    def scaled(x, w):
        return x * w.astype(x.dtype)

    result = gradcheck.check(scaled, X, w)
    assert (result.verdict, result.reason.split()[0]) == ("inconclusive", "w")
    gradcheck.assert_grads(scaled, X, w, wrt="x")


def test_a_loop_is_not_compiled_for_each_call():
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append("backend" in event))

    def loop(x, last):
        return last(jax.lax.scan(lambda y, _: (jnp.sin(y) * x, None), x, length=3)[0])

    counts = []
    for size in (3, 30):
        compiled.clear()
        gradcheck.assert_grads(loop, jnp.linspace(0.5, 1, size), jnp.copy, mode="full", dtype="float64")
        counts.append(sum(compiled))
    assert counts[1] < 2 * counts[0] < 150
    assert gradcheck.check(loop, X, skewed).verdict == "fail"


def test_the_drop_in_differentiates_the_arguments_alone_and_honours_a_tolerance():
    check_grads(jax.tree_util.Partial(lambda w, x: skewed(w) * x, X), (X,), order=1, modes=["rev"])
    check_grads(skewed, (X,), order=1, modes=["rev"], rtol=0.05)
    with pytest.raises(AssertionError, match="constant factor"):
        check_grads(skewed, (X,), order=1, modes=["rev"], rtol=1e-4, atol=1e-4)


def test_checks_leave_training_as_it_was():
    def loss(params, x, key):
        kept = jax.random.bernoulli(key, 0.8, x.shape)
        return jnp.mean(jnp.tanh((x * kept) @ params["w"] + params["b"]) ** 2)

    def start(seed):
        state = {"key": jax.random.key(seed), "w": jnp.asarray(np.random.randn(3, 2), jnp.float32), "b": jnp.zeros(2)}

        def given():
            return {name: state[name] for name in "wb"}, jnp.outer(X, X[::-1]), state["key"]

        def step():
            state["key"] = jax.random.fold_in(state["key"], np.random.randint(9))
            value, gradients = jax.jit(jax.value_and_grad(loss))(*given())
            state.update({name: state[name] - 0.1 * gradients[name] for name in gradients})
            return value

        checks = [lambda: gradcheck.check(loss, *given()), lambda: gradcheck.check(jax.jit(loss), *given(), wrt=0)]
        return step, checks, lambda: [state["w"], state["b"], jnp.asarray(1.0)]

    assert_no_trace(start, [0])


@pytest.mark.parametrize(("divisor", "verdict"), [(2, "pass"), (2.002, "fail")])
def test_a_step_that_scans_over_float32_data_is_checked_finely(divisor, verdict):
    batches = jnp.asarray(np.random.default_rng(0).normal(size=(2, 4, 3)), jnp.float32)

    def step(w):
        def add(sums, rows):
            more = jax.value_and_grad(jax.checkpoint(lambda w: jnp.tanh(rows @ w).mean()))(w)
            return jax.tree.map(jnp.add, sums, more), None

        (loss, grad), _ = jax.lax.scan(add, (jnp.zeros((), jnp.float32), jnp.zeros_like(w)), batches)
        return loss / 2, grad / divisor

    loss = jax.custom_vjp(lambda w: step(w)[0])
    loss.defvjp(step, lambda grad, dy: (dy * grad,))
    assert gradcheck.check(loss, jnp.full(3, 0.3, jnp.float32)).verdict == verdict
