"""Sparse tensors in the Python package, on torch. test_package.py runs this in torch's environment."""

import json
import warnings

import gradcheck
import pytest
import torch
from gradcheck import torch as drop_ins
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
FORMATS = ("coo", "csr", "csc", "bsr", "bsc")


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def matrix(format="coo", *, batch=(), dense=(), dtype=torch.float64):
    mask = torch.tensor([[0, 1, 0, 0, 1, 1], [1, 1, 0, 0, 0, 0], [0] * 6, [0] * 6]).view(4, 6, *[1] * len(dense))
    layout, block = getattr(torch, f"sparse_{format}"), (2, 2) if format.startswith("b") else None
    values = random(*batch, 4, 6, *dense, dtype=dtype) * mask
    return values.to_sparse(layout=layout, blocksize=block, dense_dim=len(dense))


def repeated():
    return torch.sparse_coo_tensor([[2, 0, 2, 2], [1, 3, 1, 0]], random(4), (4, 6))


def squares(spoil=lambda gradient, a: gradient):
    """Its gradient is dense, unless `spoil` makes it otherwise."""

    class Squares(torch.autograd.Function):
        @staticmethod
        def forward(context, a):
            context.save_for_backward(a)
            return a.to_dense() ** 2

        @staticmethod
        def backward(context, dy):
            (a,) = context.saved_tensors
            return spoil(2 * dy * a.to_dense().conj(), a)

    return Squares.apply


def kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "form", [{}, {"batch": (2,)}, {"dense": (3,)}, {"dtype": torch.float32}, {"dtype": torch.complex128}]
)
def test_each_format_is_judged(format, form):
    a = matrix(format, **form)
    gradcheck.assert_grads(squares(), a)
    gradcheck.assert_grads(squares(lambda gradient, _: gradient.to_sparse()), a)
    assert kinds(gradcheck.check(squares(lambda gradient, _: gradient * 1.01), a)) == ["wrong_gradient"]
    assert kinds(gradcheck.check(squares(lambda *_: None), a)) == ["missing_gradient"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_result_in_each_format_passes_its_gradient_on(format):
    assert gradcheck.assert_grads(lambda a: a, matrix(format), order=2).wrt == ["a"]


def test_a_finding_says_where_its_entry_lies():
    off = torch.ones(4, 6)
    off[1, 0] = 2
    for format in FORMATS:
        assert "a[1, 0]" in str(gradcheck.check(squares(lambda gradient, _: gradient * off), matrix(format)))


def test_outside_the_pattern_only_what_is_not_finite_counts():
    def outside(value):
        return squares(lambda gradient, a: gradient.where(a.to_dense() != 0, value))

    gradcheck.assert_grads(outside(7), matrix())
    result = gradcheck.check(outside(torch.nan), matrix())
    assert (kinds(result), result.findings[0].input) == (["non_finite_gradient"], "a")


def test_repeated_entries_add_up():
    def one_for_each(gradient, a):
        return torch.sparse_coo_tensor(a._indices(), gradient[tuple(a._indices())], a.shape)

    gradcheck.assert_grads(torch.sparse.mm, repeated(), random(6, 2))
    gradcheck.assert_grads(lambda a: a * 2, repeated())
    gradcheck.assert_grads(squares(one_for_each), repeated().coalesce())
    assert kinds(gradcheck.check(squares(one_for_each), repeated())) == ["wrong_gradient"]


def test_the_op_gets_the_tensor_as_it_was_made():
    def look(a):
        seen.add((a.layout, a.is_sparse and a.is_coalesced(), a.is_sparse or a.col_indices().dtype))
        return squares()(a)

    csr = matrix("csr")
    narrow = torch.sparse_csr_tensor(csr.crow_indices().int(), csr.col_indices().int(), csr.values(), csr.shape)
    for a in (matrix(), matrix()._coalesced_(False), narrow):
        seen = set()
        gradcheck.assert_grads(look, a)
        assert seen == {(a.layout, a.is_sparse and a.is_coalesced(), a.is_sparse or torch.int32)}


def test_a_result_that_drops_zeros_is_held_at_its_pattern():
    gradcheck.assert_grads(lambda x: x.to_sparse(), matrix().to_dense())
    gradcheck.assert_grads(lambda x: x.to_sparse(), matrix(dtype=torch.float32).to_dense())


def test_a_result_is_compared_as_the_dense_array():
    gradcheck.assert_grads(lambda a: a * 2, repeated(), reference=lambda a: a.to_dense() * 2, dy=matrix())
    assert kinds(gradcheck.check(lambda a: a * 2, matrix(), reference=lambda a: a.to_dense().flip(0) * 2)) == [
        "wrong_forward"
    ]


def test_a_large_result_is_never_made_dense():
    def scaled(factor):
        class Scaled(torch.autograd.Function):
            forward = staticmethod(lambda context, a: a * 2)
            backward = staticmethod(lambda context, dy: dy * factor)

        return Scaled.apply

    size = 3_000_000
    a = torch.sparse_coo_tensor([[5, 7, size - 1], [size - 1, 0, 9]], random(3), (size, size)).coalesce()
    assert "summed by flat index" in gradcheck.assert_grads(scaled(2), a).notes[0]
    assert kinds(gradcheck.check(scaled(2.01), a)) == ["wrong_gradient"]
    modest = torch.sparse_coo_tensor([[5, 1099], [1000, 0]], random(2), (1100, 1001))
    gradcheck.assert_grads(scaled(2), modest, reference=lambda a: a.to_dense() * 2)


@pytest.mark.parametrize("format", ["coo", "csr"])
def test_a_sparse_parameter_is_checked_and_left_as_it_was(format):
    class Layer(nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function, self.weight = function, nn.Parameter(matrix(format))

        def forward(self, x):
            return self.function(self.weight) @ x

    layer = Layer(squares())
    weight = layer.weight
    assert gradcheck.assert_grads(layer, random(6, 2)).wrt == ["x", "weight"]
    assert (layer.weight is weight, weight.grad, weight._version) == (True, None, 0)
    result = gradcheck.check(Layer(lambda a: a.detach().to_dense()), random(6, 2))
    assert (kinds(result), result.findings[0].input) == (["missing_gradient"], "weight")


def test_a_write_counts_unless_autograd_knows_of_it():
    def hidden(a):
        a._values().mul_(2)
        return a.to_dense() / 2

    gradcheck.assert_grads(lambda a: a.mul_(2).to_dense(), matrix())
    assert kinds(gradcheck.check(hidden, matrix())) == ["mutates_input"]


def test_the_other_ways_run_or_are_left_out():
    gradcheck.assert_grads(torch.sparse.mm, matrix(), random(6, 2), ways="all", skip=["compile", "autocast"])
    gradcheck.assert_grads(lambda a: a * 2, matrix(), ways="all", skip="compile")
    gradcheck.assert_grads(torch.add, matrix(), matrix().t().t() * 3)


def test_a_saved_case_has_the_pattern(tmp_path):
    gradcheck.check(squares(), matrix("bsr")).save(tmp_path / "case.json")
    saved = json.loads((tmp_path / "case.json").read_text())["inputs"]["a"]
    assert (saved["format"], saved["shape"], saved["block"]) == ("bsr", [4, 6], [2, 2])
    assert saved["indices"]["data"] == [0, 0, 0, 2]


class Rounded(torch.Tensor):
    """Holds what is copied into it in eighths."""

    def __new__(cls, values):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, values.shape, dtype=values.dtype)
        wrapper.eighths = (values * 8).round()
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.copy_.default and isinstance(args[0], cls):
            args[0].eighths = cls(args[1]).eighths
            return args[0]
        result = op(*[x.eighths / 8 if isinstance(x, cls) else x for x in args], **(kwargs or {}))
        return cls(result) if op in (torch.ops.aten.detach.default, torch.ops.aten._to_copy.default) else result


def test_a_kind_that_cannot_be_checked_is_named():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        quantised = torch.quantize_per_tensor(random(3).float(), 0.1, 0, torch.qint8)
    nested = torch.nested.nested_tensor([random(2, 3), random(1, 3)], layout=torch.jagged, requires_grad=True)
    for function, odd in [
        (lambda x, odd: x * odd.values().sum(), nested),
        (lambda x, odd: x * odd.dequantize(), quantised),
        (lambda x, odd: x * odd, Rounded(random(3)).requires_grad_()),
    ]:
        result = gradcheck.check(function, random(3), odd)
        assert (result.verdict, result.reason.split()[0]) == ("inconclusive", "odd")


@pytest.mark.parametrize("a", [matrix(), matrix("csr"), repeated()])
@pytest.mark.parametrize("product", [torch.sparse.mm, torch.mm])
def test_the_drop_in_means_by_masked_what_torch_does(a, product, recwarn):
    inputs = (a.requires_grad_(), random(6, 2).requires_grad_())
    assert drop_ins.gradcheck(product, inputs, masked=True)
    unmasked = drop_ins.gradcheck(product, inputs, raise_exception=False)
    assert unmasked == torch.autograd.gradcheck(product, inputs, raise_exception=False) == (product is torch.mm)
    for masked in (False, True):
        with pytest.raises(drop_ins.GradcheckError, match="wrong gradient"):
            drop_ins.gradcheck(squares(lambda gradient, _: gradient * 1.01), [a], masked=masked)
        stored = squares(lambda gradient, _: gradient.to_sparse(layout=a.layout))
        # Torch's own test of undefined gradients cannot read a sparse one.
        assert drop_ins.gradcheck(stored, [a], masked=masked, check_undefined_grad=False)
    assert not [warning for warning in recwarn if "gradcheck leaves" in str(warning.message)]


def test_the_second_order_drop_in_takes_them():
    assert drop_ins.gradgradcheck(lambda a: a.to_dense() ** 3, [matrix().requires_grad_()], masked=True)


def test_fuzz_finds_a_fault_that_needs_a_kind_of_pattern():
    def halved_by_repeats(gradient, a):
        return gradient if a._nnz() == a.coalesce()._nnz() else gradient / 2

    inputs = {"a": {"shape": "m n", "format": "coo"}}
    options = {"framework": "torch", "dims": {"m": [1, 6], "n": [1, 6]}, "runs": 24}
    assert gradcheck.fuzz(squares(), inputs, **options) == []
    found = gradcheck.fuzz(squares(halved_by_repeats), inputs, **options)
    assert "coo float64[1, 1] with 2 stored" in str(found[0])


def test_a_sparse_result_may_have_no_axes():
    gradcheck.assert_grads(lambda x: x.sum().to_sparse(), random(3))
