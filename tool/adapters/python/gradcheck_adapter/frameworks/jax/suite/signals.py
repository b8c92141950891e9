"""Transforms, convolutions and correlations."""

import calls

GRADCHECK_OPS = {
    **calls.plain("jax.numpy", "convolve correlate"),
    **calls.plain(
        "jax.numpy.fft",
        "fftshift ifftshift irfft hfft irfft2 irfftn fft ifft fft2 ifft2 fftn ifftn rfft ihfft rfft2 rfftn",
    ),
    **calls.plain("jax.scipy.fft", "dct idct dctn idctn"),
    **calls.plain("jax.scipy.signal", "convolve2d correlate2d fftconvolve detrend"),
}
