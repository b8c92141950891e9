"""Functions of each element."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "jax.numpy",
        """abs fabs negative positive square exp exp2 expm1 sin cos sinh cosh tanh atan asinh sinc i0 deg2rad
        rad2deg real conj copy nan_to_num modf frexp sqrt cbrt reciprocal log log2 log10 log1p asin acos atanh tan
        acosh add subtract multiply maximum minimum fmax fmin logaddexp logaddexp2 divide remainder fmod divmod
        atan2 hypot copysign power float_power ldexp clip where angle imag sign""",
    ),
    **calls.plain(
        "jax.lax",
        """abs neg square exp exp2 expm1 sin cos sinh cosh tanh atan asinh logistic erf erfc bessel_i0e bessel_i1e
        sqrt rsqrt cbrt reciprocal log log1p lgamma digamma asin acos atanh tan erf_inv add sub mul max min div rem
        atan2 pow integer_pow clamp select select_n""",
    ),
}
