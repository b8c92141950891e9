"""Reductions, scans and sorting."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "mlx.core",
        """sum mean prod max min logsumexp var median softmax std sort cumsum cumprod cummax cummin logcumsumexp
        partition topk trace""",
    ),
}
