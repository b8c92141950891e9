"""Activations, losses, fused kernels and layers."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "mlx.nn",
        """relu relu2 relu6 selu silu softplus softsign mish hardswish hard_tanh log_sigmoid gelu gelu_approx
        gelu_fast_approx elu celu leaky_relu softshrink hard_shrink prelu log_softmax softmin glu""",
    ),
    **calls.plain(
        "mlx.nn.losses",
        """l1_loss mse_loss smooth_l1_loss huber_loss log_cosh_loss hinge_loss kl_div_loss cosine_similarity_loss
        binary_cross_entropy cross_entropy nll_loss gaussian_nll_loss triplet_loss margin_ranking_loss""",
    ),
    **calls.plain("mlx.core.fast", "layer_norm rms_norm rope scaled_dot_product_attention"),
    **calls.layers(
        "mlx.nn",
        """MaxPool1d AvgPool1d MaxPool2d AvgPool2d MaxPool3d AvgPool3d Upsample Dropout Dropout2d LayerNorm RMSNorm
        InstanceNorm GroupNorm BatchNorm Linear Bilinear RNN GRU LSTM MultiHeadAttention
        SinusoidalPositionalEncoding ALiBi QuantizedLinear Conv1d ConvTranspose1d Conv2d ConvTranspose2d RoPE
        TransformerEncoderLayer""",
    ),
}
