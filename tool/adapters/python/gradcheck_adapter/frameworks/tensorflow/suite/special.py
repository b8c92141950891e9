"""Special functions."""

import calls

GRADCHECK_OPS = {
    **calls.plain("tf.math", "lgamma digamma lbeta ndtri erfcinv igamma igammac polygamma zeta betainc"),
    **calls.plain(
        "tf.math.special",
        """bessel_i0 bessel_i0e bessel_i1 bessel_i1e bessel_j0 bessel_j1 dawsn fresnel_cos fresnel_sin bessel_k0
        bessel_k0e bessel_k1 bessel_k1e bessel_y0 bessel_y1 expint spence""",
    ),
}
