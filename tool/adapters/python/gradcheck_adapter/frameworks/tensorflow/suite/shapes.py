"""Functions that move, repeat or join elements."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "tf",
        """reshape transpose expand_dims squeeze broadcast_to fill meshgrid linspace tile repeat roll reverse
        reverse_sequence unstack split slice strided_slice pad space_to_batch_nd batch_to_space one_hot
        extract_volume_patches""",
    ),
    **calls.listed("tf", "concat stack"),
    **calls.plain("tf.nn", "depth_to_space space_to_depth"),
}
