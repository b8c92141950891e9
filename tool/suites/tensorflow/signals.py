"""Fourier and cosine transforms, and frames."""

import calls


GRADCHECK_OPS = {
    **calls.plain("tf.signal", "dct idct fftshift ifftshift frame overlap_and_add mdct inverse_mdct mfccs_from_log_mel_spectrograms"),
}
