"""Fourier and cosine transforms, and frames."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "tf.signal",
        """dct idct fftshift ifftshift frame overlap_and_add mdct inverse_mdct mfccs_from_log_mel_spectrograms fft
        ifft irfft fft2d ifft2d irfft2d fft3d ifft3d irfft3d rfft rfft2d rfft3d stft inverse_stft""",
    ),
}
