"""Each row of torch's table of refusals."""

import torch
from gradcheck_adapter.frameworks.torch.prose import PHRASES
from refusals import assert_each_row_reads_its_call


class Once(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * x)
    backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, dy: dy))


def twice(x):
    torch.autograd.grad(Once.apply(x).pow(2).sum(), x, create_graph=True)[0].sum().backward()


def forward_mode(x):
    with torch.autograd.forward_ad.dual_level():
        Once.apply(torch.autograd.forward_ad.make_dual(x, x))


def without_a_compiler():
    from torch._inductor import cpp_builder

    cpp_builder.cpp_compiler_search(("no-such-compiler",))


def test_each_row():
    x = torch.ones(2, 2, requires_grad=True)
    calls = [
        lambda: torch.igamma(x, x).sum().backward(),
        lambda: torch.floor_divide(x, x).sum().backward(),
        lambda: twice(x),
        lambda: forward_mode(x),
        lambda: torch.vmap(lambda row: row.nonzero())(x),
        lambda: torch.func.grad(lambda x: Once.apply(x).sum())(x),
        lambda: torch.vmap(lambda row: row.data_ptr())(x),
        without_a_compiler,
    ]
    assert_each_row_reads_its_call(PHRASES, calls, lambda: x @ torch.ones(3))
