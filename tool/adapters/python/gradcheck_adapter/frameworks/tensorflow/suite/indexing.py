"""Gathers, scatters and partitions."""

import calls
import tensorflow as tf

GRADCHECK_OPS = {
    **calls.plain(
        "tf",
        """gather gather_nd scatter_nd tensor_scatter_nd_add tensor_scatter_nd_sub tensor_scatter_nd_update
        tensor_scatter_nd_max tensor_scatter_nd_min boolean_mask dynamic_partition""",
    ),
    **calls.plain("tf.nn", "embedding_lookup"),
    "tf.dynamic_stitch": lambda i, j, x, y: tf.dynamic_stitch([i, j], [x, y]),
}
