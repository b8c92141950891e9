"""Functions that move, repeat or join elements."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "jax.numpy",
        """ravel fliplr flipud matrix_transpose atleast_3d diagflat unstack atleast_1d atleast_2d reshape resize
        transpose swapaxes moveaxis rollaxis expand_dims flip squeeze broadcast_to full broadcast_arrays meshgrid
        linspace logspace geomspace tile repeat roll rot90 append split array_split hsplit vsplit dsplit pad tril
        triu diag diagonal trace vander""",
    ),
    **calls.listed("jax.numpy", "concatenate vstack stack hstack dstack column_stack block"),
    **calls.plain(
        "jax.lax", "pad rev transpose reshape broadcast broadcast_in_dim collapse split slice slice_in_dim index_in_dim"
    ),
    **calls.listed("jax.lax", "concatenate"),
}
