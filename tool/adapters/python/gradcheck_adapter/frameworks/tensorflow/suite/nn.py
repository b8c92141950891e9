"""Activations, losses, convolutions and pools."""

import calls
import tensorflow as tf


def _ctc_loss(labels: tf.Tensor, logits: tf.Tensor, logit_length: tf.Tensor) -> tf.Tensor:
    """With sparse labels it is one kernel; with dense ones it traces a loop for seconds on each call."""
    return tf.nn.ctc_loss(tf.sparse.from_dense(labels), logits, None, logit_length, blank_index=0)


GRADCHECK_OPS = {
    **calls.plain(
        "tf.nn",
        """relu relu6 elu selu silu gelu crelu l2_loss leaky_relu bias_add dropout moments weighted_moments
        sufficient_statistics normalize_moments batch_normalization local_response_normalization
        sigmoid_cross_entropy_with_logits weighted_cross_entropy_with_logits
        sparse_softmax_cross_entropy_with_logits log_poisson_loss compute_average_loss isotonic_regression conv1d
        conv2d convolution depthwise_conv2d conv3d atrous_conv2d atrous_conv2d_transpose conv1d_transpose
        conv2d_transpose conv_transpose conv3d_transpose separable_conv2d depthwise_conv2d_backprop_input
        depthwise_conv2d_backprop_filter dilation2d erosion2d max_pool1d avg_pool1d max_pool2d avg_pool2d max_pool
        avg_pool max_pool3d avg_pool3d max_pool_with_argmax pool fractional_avg_pool fractional_max_pool
        softmax_cross_entropy_with_logits""",
    ),
    **calls.plain("tf.compat.v1.nn", "fused_batch_norm"),
    "tf.nn.ctc_loss": _ctc_loss,
}
