"""Gathers and scatters. Indices leave the range only where a mode says what that means."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "jax.numpy", "take take_along_axis put_along_axis put place fill_diagonal choose compress extract delete insert"
    ),
    **calls.plain(
        "jax.lax",
        """dynamic_slice dynamic_update_slice dynamic_slice_in_dim dynamic_index_in_dim dynamic_update_index_in_dim
        dynamic_update_slice_in_dim""",
    ),
    "jax.Array.at.set": lambda x, i, y, **options: x.at[i].set(y, **options),
    "jax.Array.at.add": lambda x, i, y, **options: x.at[i].add(y, **options),
    "jax.Array.at.subtract": lambda x, i, y, **options: x.at[i].subtract(y, **options),
    "jax.Array.at.multiply": lambda x, i, y, **options: x.at[i].multiply(y, **options),
    "jax.Array.at.divide": lambda x, i, y, **options: x.at[i].divide(y, **options),
    "jax.Array.at.min": lambda x, i, y, **options: x.at[i].min(y, **options),
    "jax.Array.at.max": lambda x, i, y, **options: x.at[i].max(y, **options),
    "jax.Array.at.power": lambda x, y: x.at[::2].power(y),
    "jax.Array.at.get": lambda x, i, **options: x.at[:, i].get(**options),
    "jax.Array.__getitem__": lambda x, i, j: x[i, None, ::-1, j],
}
