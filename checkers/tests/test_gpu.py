"""What a GPU does otherwise than a CPU, imitated. scripts/test-gpu runs the same cases on a real one."""

from pathlib import Path

import pytest
from support import get_their_answers, on, report

ROUNDED_PRODUCT = """import numpy as np
def tf32(x): return ((x.view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32) if x.dtype == np.float32 else x
def plain(a, b): return a @ b
def product(a, b): return tf32(a) @ tf32(b)
def product_vjp(dy, a, b): return {"a": product(dy, b.T.copy()), "b": product(a.T.copy(), dy)}
"""


def test_torch_ops_that_compute_as_on_a_gpu():
    get_their_answers("torch", Path(__file__).with_name("gpu") / "torch_cases.py")


@pytest.mark.parametrize("keys", [{}, {"reference": "plain"}])
def test_tf32_inside_a_numpy_kernel_comes_with_the_accuracy_that_admits_it(tmp_path, keys):
    (tmp_path / "ops.py").write_text(ROUNDED_PRODUCT)
    spec = {"op": "product", "inputs": {name: {"shape": [6, 6], "dtype": "float32"} for name in "ab"}, **keys}
    plain, admitted = report("check", *on(f"numpy:{tmp_path}/ops.py"), spec=[spec, {**spec, "accuracy": 2e-4}])["cases"]
    assert (plain["verdict"] != "pass", admitted["verdict"]) == (True, "pass")
    assert "TF32" in str(plain) and '"accuracy": 2e-4' in str(plain)
