"""Sparse arrays."""

import functools
from typing import Any

import calls
import jax
import jax.numpy as jnp
from jax.experimental import sparse
from jax.experimental.sparse import linalg

_HOME = "jax.experimental.sparse"
_PLAIN = calls.plain(
    _HOME,
    """bcoo_todense bcoo_transpose bcoo_reduce_sum bcoo_sort_indices bcoo_multiply_dense bcoo_dot_general bcoo_extract
    bcoo_broadcast_in_dim bcoo_dynamic_slice bcoo_fromdense bcoo_multiply_sparse bcoo_update_layout bcoo_reshape bcoo_rev
    bcoo_slice bcoo_squeeze bcoo_conv_general_dilated bcsr_broadcast_in_dim bcsr_dot_general bcsr_fromdense bcsr_todense
    coo_fromdense csr_fromdense todense""",
)
_FOR_PARTS = {
    "bcoo_todense": {},
    "bcoo_transpose": {"permutation": (1, 0)},
    "bcoo_reduce_sum": {"axes": (0,)},
    "bcoo_sort_indices": {},
    "bcoo_sum_duplicates": {},
    "bcoo_extract": {},
    "bcoo_multiply_dense": {},
    "bcoo_dot_general": {"dimension_numbers": (((0,), (1,)), ((), ()))},
}


def _with_parts(function: calls.Function, options: Any, /, **given: Any) -> Any:
    """A spec may also give a square matrix by its parts: its data, `indices` and `size`."""
    if "indices" in given:
        matrix = sparse.BCOO((given["x"], given.pop("indices")), shape=(given.pop("size"),) * 2)
        given.update(options, x=matrix)
    return function(**given)


def _unbatched(name: str, x: Any, y: Any = None, **options: Any) -> Any:
    """These take the classes that have no batch axes."""
    parts = (x.indices, x.indptr) if isinstance(x, sparse.BCSR) else x.indices.T
    matrix = (sparse.CSR if isinstance(x, sparse.BCSR) else sparse.COO)((x.data, *parts), shape=x.shape)
    return getattr(sparse, name)(matrix, *([] if y is None else [y]), **options)


def _solved(x: sparse.BCSR, y: jax.Array) -> jax.Array:
    """With enough on the diagonal to be well conditioned."""
    count = x.shape[0]
    rows, columns = x.to_bcoo().indices.T
    stored = jnp.eye(count, dtype=bool).at[rows, columns].set(True)
    whole = x.todense() + 4 * count * jnp.eye(count, dtype=x.dtype)
    pattern = sparse.BCSR.fromdense(stored)
    return linalg.spsolve(whole[stored], pattern.indices, pattern.indptr, y)


_OWN: dict[str, calls.Function] = {
    "bcoo_sum_duplicates": lambda x: sparse.bcoo_sum_duplicates(x, nse=x.nse),
    "bcsr_sum_duplicates": lambda x: sparse.bcsr_sum_duplicates(x, nse=x.nse),
    "bcoo_dot_general_sampled": lambda x, y, z: sparse.bcoo_dot_general_sampled(
        y, z, x.indices, dimension_numbers=(((1,), (0,)), ((), ()))
    ),
    "bcoo_gather": lambda x, y: x[y],
    "bcsr_extract": lambda x, y: sparse.bcsr_extract(x.indices, x.indptr, y),
    "sparsify": lambda x, y: sparse.sparsify(lambda x, y: (jnp.sin(x) * 2 + x).T @ y)(x, y),
    "linalg.spsolve": _solved,
    **{
        name: functools.partial(_unbatched, name)
        for name in ("coo_todense", "coo_matvec", "coo_matmat", "csr_todense", "csr_matvec", "csr_matmat")
    },
}

GRADCHECK_OPS = {
    **_PLAIN,
    **calls.listed(_HOME, "bcoo_concatenate bcsr_concatenate"),
    **{f"{_HOME}.{name}": function for name, function in _OWN.items()},
}
for _name, _options in _FOR_PARTS.items():
    GRADCHECK_OPS[f"{_HOME}.{_name}"] = functools.partial(_with_parts, GRADCHECK_OPS[f"{_HOME}.{_name}"], _options)
