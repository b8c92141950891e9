"""Activations, attention, convolutions, pools and images."""

import calls
import jax

GRADCHECK_OPS = {
    **calls.plain(
        "jax.nn",
        """relu relu6 elu celu selu gelu silu mish sigmoid softplus soft_sign sparse_plus sparse_sigmoid squareplus
        log_sigmoid leaky_relu hard_tanh hard_sigmoid hard_silu log1mexp glu softmax log_softmax logsumexp
        logmeanexp standardize dot_product_attention""",
    ),
    **calls.plain("jax.lax", "conv conv_general_dilated conv_transpose conv_general_dilated_patches"),
    **calls.plain("jax.image", "resize"),
    **calls.plain("jax.scipy.ndimage", "map_coordinates"),
    "jax.lax.reduce_window": lambda x, **options: jax.lax.reduce_window(x, 0.0, jax.lax.add, **options),
}
