"""The NumPy API, where it does more than call one function of tf.math."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "tf.experimental.numpy",
        """sinc exp2 deg2rad rad2deg ravel fliplr flipud atleast_3d diagflat cbrt log2 log10 hypot logaddexp
        logaddexp2 float_power nansum nanmean nanprod ptp var cumsum cumprod flip average diff dot inner kron outer
        vdot cross polyval vander tril triu diag diagonal trace moveaxis swapaxes rot90 take take_along_axis append
        compress geomspace logspace""",
    ),
    **calls.listed("tf.experimental.numpy", "hstack vstack dstack"),
}
