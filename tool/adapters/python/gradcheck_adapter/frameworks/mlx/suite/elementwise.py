"""Functions of each element."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "mlx.core",
        """abs negative square exp expm1 sin cos sinh cosh tanh arctan arcsinh erf sigmoid degrees radians
        nan_to_num real conj contiguous sqrt rsqrt reciprocal log log2 log10 log1p arcsin arccos arctanh erfinv tan
        arccosh floor ceil round sign add subtract multiply maximum minimum logaddexp divide remainder arctan2
        floor_divide divmod power clip where imag""",
    ),
}
