"""Sparse arrays, which are made of data and coordinates, and come back dense."""

import jax
from jax.experimental import sparse


def _bcoo(x: jax.Array, indices: jax.Array, size: int) -> sparse.BCOO:
    return sparse.BCOO((x, indices), shape=(size, size))


def _transposed(x: jax.Array, indices: jax.Array, size: int) -> jax.Array:
    return sparse.bcoo_transpose(_bcoo(x, indices, size), permutation=(1, 0)).todense()


def _summed(x: jax.Array, indices: jax.Array, size: int) -> jax.Array:
    return sparse.bcoo_sum_duplicates(_bcoo(x, indices, size), nse=len(x)).todense()


def _product(x: jax.Array, indices: jax.Array, size: int, y: jax.Array) -> jax.Array:
    return sparse.bcoo_dot_general(_bcoo(x, indices, size), y, dimension_numbers=(((0,), (1,)), ((), ())))


GRADCHECK_OPS = {
    "jax.experimental.sparse.bcoo_todense": lambda **a: sparse.bcoo_todense(_bcoo(**a)),
    "jax.experimental.sparse.bcoo_transpose": _transposed,
    "jax.experimental.sparse.bcoo_reduce_sum": lambda **a: sparse.bcoo_reduce_sum(_bcoo(**a), axes=(0,)).todense(),
    "jax.experimental.sparse.bcoo_sort_indices": lambda **a: sparse.bcoo_sort_indices(_bcoo(**a)).todense(),
    "jax.experimental.sparse.bcoo_sum_duplicates": _summed,
    "jax.experimental.sparse.bcoo_extract": lambda y, **a: sparse.bcoo_extract(_bcoo(**a), y).todense(),
    "jax.experimental.sparse.bcoo_multiply_dense": lambda y, **a: sparse.bcoo_multiply_dense(_bcoo(**a), y),
    "jax.experimental.sparse.bcoo_dot_general": _product,
}
