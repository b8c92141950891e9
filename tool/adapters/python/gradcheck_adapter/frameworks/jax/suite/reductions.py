"""Reductions, scans and sorting."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "jax.numpy",
        """sum mean prod max min ptp var nansum nanmean nanprod nanmax nanmin nanvar std nanstd average median sort
        cumsum cumprod nancumsum nancumprod cumulative_sum cumulative_prod quantile percentile partition diff
        ediff1d gradient unwrap trapezoid cov corrcoef bincount interp""",
    ),
    **calls.plain(
        "jax.lax",
        "cumsum cumprod cummax cummin cumlogsumexp reduce_sum reduce_prod reduce_max reduce_min top_k sort_key_val",
    ),
    **calls.plain("jax.ops", "segment_sum segment_max segment_min"),
}
