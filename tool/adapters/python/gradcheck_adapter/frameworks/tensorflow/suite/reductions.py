"""Reductions, scans, segments and sorting."""

import calls
import tensorflow as tf

GRADCHECK_OPS = {
    **calls.plain(
        "tf.math",
        """reduce_sum reduce_mean reduce_prod reduce_max reduce_min reduce_logsumexp reduce_variance reduce_std
        reduce_euclidean_norm l2_normalize cumsum cumprod cumulative_logsumexp softmax log_softmax top_k segment_sum
        segment_mean segment_max segment_min segment_prod unsorted_segment_sum unsorted_segment_mean
        unsorted_segment_sqrt_n unsorted_segment_max unsorted_segment_min unsorted_segment_prod bincount
        approx_max_k""",
    ),
    **calls.plain("tf", "sort"),
    "tf.math.polyval": lambda x, y, z: tf.math.polyval([y, z, y], x),
}
