"""Fourier transforms and convolutions."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "mlx.core.fft", "fft ifft rfft fft2 ifft2 rfft2 fftn ifftn rfftn irfft irfft2 irfftn fftshift ifftshift"
    ),
    **calls.plain(
        "mlx.core", "convolve conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d conv_general"
    ),
}
