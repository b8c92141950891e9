import numpy as np


def square(z, conjugates=True):
    return z * z


def square_vjp(dy, z, conjugates=True):
    return {"z": 2 * dy * (np.conj(z) if conjugates else z)}
