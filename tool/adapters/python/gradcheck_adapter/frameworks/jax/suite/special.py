"""Special functions."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "jax.scipy.special",
        """erf erfc erfcx expit ndtr log_ndtr i0 i0e i1 i1e dawsn gamma gammaln digamma entr factorial spence logit
        ndtri erfinv xlogy xlog1py boxcox boxcox1p poch beta betaln gammainc gammaincc rel_entr kl_div owens_t
        multigammaln polygamma zeta betainc sici fresnel hyp1f1""",
    ),
}
