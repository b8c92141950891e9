"""Functions of each element."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "tf.math",
        """abs negative square exp expm1 sin cos sinh cosh tanh atan asinh erf erfc sigmoid log_sigmoid softplus
        softsign real sqrt rsqrt reciprocal reciprocal_no_nan log log1p asin acos atanh tan erfinv acosh add
        subtract multiply multiply_no_nan maximum minimum squared_difference divide divide_no_nan floormod atan2
        xdivy xlogy xlog1py pow nextafter scalar_mul angle imag conj sign""",
    ),
    **calls.plain("tf", "identity realdiv truncatemod clip_by_value clip_by_norm where cast complex truediv"),
    **calls.listed("tf.math", "add_n accumulate_n"),
    **calls.listed("tf", "clip_by_global_norm identity_n"),
}
