"""Products and factorisations."""

import calls
import mlx.core as mx

GRADCHECK_OPS = {
    **calls.plain(
        "mlx.core", "matmul addmm inner outer kron tensordot gather_mm block_masked_mm hadamard_transform segmented_mm"
    ),
    **calls.plain(
        "mlx.core.linalg", "cross norm inv pinv qr svd lu tri_inv solve solve_triangular cholesky eigh eigvalsh"
    ),
    "mlx.core.einsum": lambda equation, **operands: mx.einsum(equation, *(operands[name] for name in sorted(operands))),
}
