"""Sparse arrays in the Python package: JAX's, and SciPy's, which JAX's environment has. test_package.py runs this."""

import gradcheck
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from gradcheck.jax import check_grads
from gradcheck_adapter.frameworks.jax.lending import enable_x64
from jax.experimental import sparse

DENSE = np.array([[0, 0.5, 0, -1.5], [0, 0, 0, 0], [2, 0, 0.25, 0.7]])
X = np.linspace(-1, 2, 8).reshape(4, 2)


@jax.custom_vjp
def skewed(x):
    return x


skewed.defvjp(lambda x: (x, None), lambda _, dy: (dy * 1.01,))


def skewed_values(a):
    (data, *indices), form = jax.tree.flatten(a)
    return form.unflatten([skewed(data), *indices])


def kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.mark.parametrize(
    "make",
    [
        lambda: sparse.BCOO.fromdense(DENSE, n_batch=1, nse=3),  # Its short rows are padded.
        lambda: sparse.BCOO((jnp.array([1.0, 2, 3]), jnp.array([[2, 1], [0, 3], [2, 1]])), shape=(3, 4)),
        lambda: sparse.BCSR.fromdense(DENSE, nse=6),
        lambda: sparse.CSR.fromdense(DENSE, nse=5),
    ],
)
def test_each_kind_is_judged_as_an_argument_and_as_a_result(make):
    with enable_x64(True):
        a = jax.jit(make)()
        assert gradcheck.assert_grads(lambda a: a, a, reference=jax.jit(lambda a: a.todense())).wrt == ["a"]
        result = gradcheck.check(skewed_values, a)
    assert (kinds(result), result.findings[0].input) == (["wrong_gradient"], "a")


def test_the_drop_in_judges_them():
    a = sparse.BCOO((jnp.array([1.0, 2, 3]), jnp.array([[2, 1], [0, 3], [2, 1]])), shape=(3, 4))
    check_grads(lambda a: a.todense() ** 2, (a,), 1)
    with pytest.raises(AssertionError, match="wrong gradient"):
        check_grads(lambda a: skewed(a.todense()), (a,), 1, ["rev"])


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["coo", "csr", "csc", "bsr", "dia", "lil", "dok"])
def test_scipys_formats_are_judged(format, kind):
    def product(a, x):
        assert type(a) is made
        return a @ x

    made = getattr(scipy.sparse, f"{format}_{kind}")
    a = made(DENSE)
    gradcheck.assert_grads(product, a, X, vjp=lambda dy, a, x: (dy @ x.T, a.T @ dy))
    gradcheck.assert_grads(product, a, X, vjp=lambda dy, a, x: (scipy.sparse.csr_array(dy @ x.T), a.T @ dy))
    result = gradcheck.check(product, a, X, vjp=lambda dy, a, x: (a.multiply(dy @ x.T), a.T @ dy))
    assert (kinds(result), result.findings[0].input) == (["wrong_gradient"], "a")


def test_scipy_may_tidy_an_argument_in_place():
    a = scipy.sparse.csr_array(([1.0, -2, 3], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    gradcheck.assert_grads(lambda a: a.power(2), a, vjp=lambda dy, a: a.multiply(2 * dy))
    assert a.indices.tolist() == [2, 0, 2]


def test_a_large_result_of_scipy_gets_a_sparse_dy():
    a = scipy.sparse.coo_array(([1.0, -2, 3], ([5, 7, 99_999], [99_999, 0, 9])), shape=(100_000, 100_000)).tocsr()
    gradcheck.assert_grads(lambda a: a.power(2), a, vjp=lambda dy, a: a.multiply(2 * dy))
    assert kinds(gradcheck.check(lambda a: a.power(2), a, vjp=lambda dy, a: a.multiply(dy))) == ["wrong_gradient"]


def test_a_gradient_of_scipys_must_be_finite_everywhere():
    a = scipy.sparse.csr_array(np.abs(DENSE))
    result = gradcheck.check(lambda a: a.sqrt().toarray(), a, vjp=lambda dy, a: dy / 2 / a.sqrt().toarray())
    assert kinds(result) == ["non_finite_gradient"]
