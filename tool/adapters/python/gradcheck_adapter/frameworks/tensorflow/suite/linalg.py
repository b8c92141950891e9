"""Products, solvers and factorisations."""

import calls
import tensorflow as tf

GRADCHECK_OPS = {
    **calls.plain(
        "tf.linalg",
        """matmul matvec tensordot cross trace matrix_transpose adjoint band_part diag diag_part set_diag
        tensor_diag tensor_diag_part norm normalize det slogdet inv pinv lu expm solve triangular_solve
        banded_triangular_solve cholesky_solve lstsq tridiagonal_matmul tridiagonal_solve qr svd eigh_tridiagonal
        cholesky logdet sqrtm eigh eigvalsh eig eigvals logm""",
    ),
    **calls.listed("tf.linalg", "global_norm"),
    "tf.linalg.einsum": lambda equation, **operands: tf.linalg.einsum(
        equation, *(operands[k] for k in sorted(operands))
    ),
    "tf.linalg.lu_solve": lambda x, y: tf.linalg.lu_solve(x, tf.range(x.shape[0])[::-1], y),
    "tf.linalg.lu_reconstruct": lambda x: tf.linalg.lu_reconstruct(x, tf.range(x.shape[0])[::-1]),
    "tf.linalg.lu_matrix_inverse": lambda x: tf.linalg.lu_matrix_inverse(x, tf.range(x.shape[0])[::-1]),
}
