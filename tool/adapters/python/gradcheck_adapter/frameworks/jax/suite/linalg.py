"""Products, polynomials, solvers and factorisations."""

import calls
import jax.numpy as jnp

GRADCHECK_OPS = {
    **calls.plain(
        "jax.numpy",
        """matmul dot inner vecdot vdot kron outer matvec vecmat tensordot cross polyval polyadd polysub polymul
        polyder polyint poly polyfit""",
    ),
    **calls.plain(
        "jax.numpy.linalg",
        """det slogdet inv cond svdvals pinv qr svd solve matrix_power norm vector_norm matrix_norm tensorinv
        cholesky eigh eigvalsh""",
    ),
    **calls.listed("jax.numpy.linalg", "multi_dot"),
    **calls.plain(
        "jax.scipy.linalg", "solve_triangular lu lu_factor expm block_diag toeplitz hankel circulant fiedler companion"
    ),
    **calls.plain("jax.lax", "dot_general batch_matmul"),
    **calls.plain("jax.lax.linalg", "triangular_solve tridiagonal_solve"),
    "jax.numpy.einsum": lambda x, y, equation: jnp.einsum(equation, x, y),
}
