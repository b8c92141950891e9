"""Points where an op is not finite or has no derivative, each beside a fault that must still show there."""

from support import on, report

OPS = """import torch
def cosh(x): return torch.cosh(x)
def svdvals(a): return torch.linalg.svdvals(a)
def qr(a): return torch.linalg.qr(a)
def eigh(a): return torch.linalg.eigh(a + a.T)
def rounded(x): return torch.round(x.float())
def nextafter(a, b): return torch.nextafter(a, b)
def pinned(x): return torch.where(x == 1.5, 1.5, x)
def det(a): return torch.linalg.det(a)
def masked_root(x): return torch.where(x >= 0, x.sqrt(), 0)
def leaky_exp(x): return torch.where(x > 0, x, x.exp())
def skewed_qr(a): return torch.linalg.qr(2 * a - a.detach())
def skewed_hinge(x, label): return torch.where(label == 1, 1.001 * x - 0.001 * x.detach(), 0 * label)
def skewed_softmax(x): return torch.softmax(torch.where(x.isinf(), x, 1.001 * x - 0.001 * x.detach()), -1)
def phase(x): return torch.logsumexp(x, 0)
def refuses(x):
    y = x.abs().sqrt()
    if y.requires_grad:
        y.register_hook(lambda dy: dy[len(dy)])
    return y
"""
LOW_RANK = [[1.0, 0.0], [2.0, 0.0]]
CASES = {
    "cosh": ({"x": {"shape": [2], "dtype": "float32", "data": [89.5, 1]}}, "inconclusive"),
    "svdvals": ({"a": {"shape": [2, 2], "dtype": "float64", "data": ["-inf", "-inf", 1, 2]}}, "inconclusive"),
    "qr": ({"a": LOW_RANK}, "inconclusive"),
    "eigh": ({"a": [[1.0, 0.0], [0.0, 1.0]]}, "inconclusive"),
    "rounded": ({"x": {"shape": [1], "dtype": "float32", "data": [-89.5]}}, "pass"),  # Flat on either side.
    "nextafter": ({"a": [1.5], "b": [1.5]}, "inconclusive"),
    "pinned": ({"x": [1.5]}, "fail"),
    "det": ({"a": [[2.0, 1.0], [2.0, 1.0]]}, "fail"),
    "masked_root": ({"x": [0.0, -1.0]}, "fail"),
    "leaky_exp": ({"x": {"shape": [2], "dtype": "float32", "data": [89.5, 1]}}, "fail"),
    "skewed_qr": ({"a": [[1.0, 3.0], [2.0, 6.001]]}, "fail"),
    "skewed_hinge": ({"x": [0.5, 2.0], "label": [1.0, 1.0]}, "fail"),
    "skewed_softmax": ({"x": {"shape": [2, 2], "dtype": "float64", "data": [1, 2, "-inf", 3]}}, "fail"),
    "phase": ({"x": {"shape": [2], "dtype": "complex128", "data": [1983608.6891, 1156161.7461, 1e6, 1e6]}}, "pass"),
    "refuses": ({"x": [0.0, 1.0]}, "fail"),
}


def test_only_a_point_with_a_derivative_convicts(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    specs = [{"name": op, "op": op, "inputs": inputs} for op, (inputs, _) in CASES.items()]
    cases = report("check", *on(f"torch:{tmp_path}/ops.py"), spec=specs)["cases"]
    assert {case["name"]: case["verdict"] for case in cases} == {op: due for op, (_, due) in CASES.items()}
