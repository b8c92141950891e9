import torch
from torch.autograd import Function


class _Product(Function):
    """a * b, with one of its rules spoilt on request."""

    @staticmethod
    def forward(a, b, fault):
        return a * b

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])
        ctx.fault = inputs[2]

    @staticmethod
    def backward(ctx, dy):
        a, b = ctx.saved_tensors
        if ctx.fault != "no_conjugate":
            a, b = a.conj(), b.conj()
        return dy * b, dy * a, None

    @staticmethod
    def jvp(ctx, da, db, _):
        a, b = ctx.saved_tensors
        if ctx.fault == "jvp_is_constant":
            a, b = a.detach(), b.detach()
        move = da * b + a * db + (da * db if ctx.fault == "jvp_has_cross_term" else 0)
        if ctx.fault == "jvp_drops_last":
            move = move.clone()
            move.view(-1)[-1] = 0
        return move

    @staticmethod
    def vmap(info, axes, a, b, fault):
        if fault == "vmap_throws":
            raise IndexError("no such axis")
        a, b = (x.expand(info.batch_size, *x.shape) if k is None else x.movedim(k, 0) for x, k in zip((a, b), axes))
        if fault == "vmap_detaches_shared" and axes[1] is None:
            b = b.detach()
        return _Product.apply(a, b, fault), axes[0] if fault == "vmap_keeps_axis" and axes[0] == 1 else 0


def product(a, b, fault=""):
    return _Product.apply(a, b, fault)


class _Matmul(Function):
    @staticmethod
    def forward(ctx, x, w, fault):
        ctx.save_for_backward(x, w)
        ctx.fault = fault
        return x @ w

    @staticmethod
    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        if ctx.fault == "unscales" and dy.dtype != x.dtype:
            dy = dy / 2
        if ctx.fault != "no_cast":
            dy = dy.to(x.dtype)
        return dy @ w.T, x.T @ dy, None


def matmul_by_hand(x, w, fault=""):
    return _Matmul.apply(x, w, fault)


def skewed_when_compiled(x):
    return x.sin() + (x - x.detach() if torch.compiler.is_compiling() else 0)


def dropped(x):
    return torch.nn.functional.dropout(x.sin())


def largest(x):
    return x.relu().max(), x.norm(dim=-1)


def branching(x):
    return x.sin() if x.sum() > 0 else x.cos()


linear = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh()).double()


def spectrum(x):
    return torch.fft.rfft(x)


def power(z):
    return z.abs() ** 2 + z.real


def factor(a):
    return torch.linalg.cholesky(a)


def eigenvalues(a):
    return torch.linalg.eigvalsh(a)


def solve_lower(a, b):
    return torch.linalg.solve_triangular(a, b, upper=False)


def _with_gradient_of(value, other):
    return value.detach() + (other - other.detach())


def inverse_rotation(q, factor=1.0):
    return _with_gradient_of(torch.linalg.inv(q), factor * q.mT) if factor != 1 else torch.linalg.inv(q)


def sine_of_angle(u, factor=1.0):
    return _with_gradient_of((1 - u[..., 0] ** 2).sqrt(), factor * u[..., 1:].norm(dim=-1))


def last_share(p):
    return _with_gradient_of(1 - p[..., :-1].sum(-1), p[..., -1])


def transposed_gradient(a):
    weights = torch.arange(9, dtype=a.dtype).view(3, 3)
    return _with_gradient_of((a * weights).sum(), (a.T * weights).sum())


def leaky_exp(x, clamps=False):
    return torch.where(x > 0, x, (torch.where(x > 0, 0, x) if clamps else x).exp() - 1)


def masked_softmax(x, keep, is_safe=False):
    has_any = keep.any(-1, keepdim=True)
    scores = x + torch.where(keep | (~has_any & is_safe), 0, -torch.inf)
    return torch.where(has_any, scores.softmax(-1), 0)


def product_by_division(x):
    return _with_gradient_of(x.prod(), (x * (x.prod() / x).detach().nan_to_num()).sum())


def nuclear_norm(a):
    return torch.linalg.svdvals(a).sum() + torch.linalg.vector_norm(a, dim=-1).sum()


def polar_factor(a):
    u, _, vh = torch.linalg.svd(a)
    return u @ vh
