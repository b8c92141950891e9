"""Transforms, convolutions and correlations."""

import calls


GRADCHECK_OPS = {
    **calls.plain("jax.numpy", "convolve correlate"),
    **calls.plain("jax.numpy.fft", "fftshift ifftshift irfft hfft irfft2 irfftn"),
    **calls.plain("jax.scipy.fft", "dct idct dctn idctn"),
    **calls.plain("jax.scipy.signal", "convolve2d correlate2d fftconvolve detrend"),
}
