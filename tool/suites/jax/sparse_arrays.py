"""Sparse arrays, which are made of data and coordinates, and come back dense."""

import calls
import jax
from jax.experimental import sparse


def _bcoo(x: jax.Array, indices: jax.Array, size: int) -> sparse.BCOO:
    return sparse.BCOO((x, indices), shape=(size, size))


GRADCHECK_OPS = {
    "jax.experimental.sparse.bcoo_todense": lambda **a: sparse.bcoo_todense(_bcoo(**a)),
    "jax.experimental.sparse.bcoo_transpose": lambda **a: sparse.bcoo_transpose(_bcoo(**a), permutation=(1, 0)).todense(),
    "jax.experimental.sparse.bcoo_reduce_sum": lambda **a: sparse.bcoo_reduce_sum(_bcoo(**a), axes=(0,)).todense(),
    "jax.experimental.sparse.bcoo_sort_indices": lambda **a: sparse.bcoo_sort_indices(_bcoo(**a)).todense(),
    "jax.experimental.sparse.bcoo_sum_duplicates": lambda **a: sparse.bcoo_sum_duplicates(_bcoo(**a), nse=len(a["x"])).todense(),
    "jax.experimental.sparse.bcoo_extract": lambda y, **a: sparse.bcoo_extract(_bcoo(**a), y).todense(),
    "jax.experimental.sparse.bcoo_multiply_dense": lambda y, **a: sparse.bcoo_multiply_dense(_bcoo(**a), y),
    "jax.experimental.sparse.bcoo_dot_general": lambda y, **a: sparse.bcoo_dot_general(_bcoo(**a), y, dimension_numbers=(((0,), (1,)), ((), ()))),
}
