"""Functions that move, repeat or join elements."""

import calls
import mlx.core as mx

GRADCHECK_OPS = {
    **calls.plain(
        "mlx.core",
        """reshape flatten unflatten transpose swapaxes moveaxis expand_dims squeeze atleast_1d atleast_2d
        atleast_3d broadcast_to broadcast_arrays meshgrid tile repeat roll split pad tril triu diag diagonal
        as_strided""",
    ),
    **calls.listed("mlx.core", "concatenate stack"),
    "mlx.core.full": lambda x, shape: mx.full(shape, x),
    "mlx.core.array.astype": lambda x, dtype: x.astype({"float32": mx.float32, "float64": mx.float64}[dtype]),
}
