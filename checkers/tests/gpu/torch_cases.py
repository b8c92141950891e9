"""Ops that compute as GPU kernels do, model-written and model-labelled by their names. Where there is a GPU they use
its atomics and its TF32; elsewhere they imitate both. Each returns (fn, args, options)."""

import functools
import itertools

import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = {"float64": torch.float64, "float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
launches = itertools.count()


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape).to(DEVICE, dtype).requires_grad_()


def atomic_add(rows, ids, count):
    """Each addition rounds, and each launch has another order."""
    sums = rows.new_zeros(count, rows.shape[1])
    if DEVICE == "cuda":
        return sums.index_add_(0, ids, rows)
    order = torch.randperm(len(ids), generator=torch.Generator().manual_seed(next(launches)))
    # Along one axis, the CPU's kernel keeps its running sums in the dtype too.
    places = ids[order, None] * rows.shape[1] + torch.arange(rows.shape[1])
    return sums.flatten().index_add(0, places.flatten(), rows[order].flatten()).view_as(sums)


class Scatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, ids, count, factor):
        ctx.ids, ctx.factor = ids, factor
        return atomic_add(rows, ids, count)

    @staticmethod
    def backward(ctx, dy):
        return ctx.factor * dy[ctx.ids], None, None, None


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, ids, lost):
        ctx.ids, ctx.count, ctx.lost = ids, len(table), lost
        return table[ids]

    @staticmethod
    def backward(ctx, dy):
        # A plain store in place of an atomic loses other updates in each launch.
        kept = torch.rand(len(dy), generator=torch.Generator().manual_seed(next(launches))).to(DEVICE) >= ctx.lost
        return atomic_add(dy[kept], ctx.ids[kept], ctx.count), None, None


def scatter(dtype, each, is_wrong):
    ids = torch.randint(8, (8 * each,)).to(DEVICE)
    return lambda rows: Scatter.apply(rows, ids, 8, 1.5 if is_wrong else 1), [normal(len(ids), 4, dtype=dtype)]


def gather(dtype, each, is_wrong):
    ids = torch.randint(8, (8 * each,)).to(DEVICE)
    return lambda table: Gather.apply(table, ids, 0.3 if is_wrong else 0), [normal(8, 4, dtype=dtype)]


def message_passing(dtype, each, is_wrong):
    sources, targets = torch.randint(8, (2, 8 * each)).to(DEVICE)

    def layer(nodes, weight):
        messages = F.gelu(Gather.apply(nodes, sources, 0) @ weight)
        return torch.tanh(Scatter.apply(messages, targets, 8, 1.5 if is_wrong else 1) / each)

    return layer, [normal(8, 4, dtype=dtype), normal(4, 4, dtype=dtype)]


def tf32_product(a, b):
    if DEVICE == "cuda":
        was, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
        product = a @ b
        torch.backends.cuda.matmul.allow_tf32 = was
        return product
    a, b = (((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) for x in (a, b))
    return a @ b


class TensorCores(torch.autograd.Function):
    """As Triton's `dot` is by default: TF32 that no switch of torch's reaches."""

    @staticmethod
    def forward(ctx, a, b, factor, takes_float64):
        if a.dtype != torch.float32 and not takes_float64:
            raise TypeError("float32 only")
        ctx.save_for_backward(a, b)
        ctx.factor, ctx.product = factor, tf32_product if a.dtype == torch.float32 else torch.matmul
        return ctx.product(a, b)

    @staticmethod
    def backward(ctx, dy):
        a, b = ctx.saved_tensors
        return ctx.product(dy, b.T), ctx.factor * ctx.product(a.T, dy), None, None


def tensor_cores(oracle, is_wrong):
    def product(a, b):
        return TensorCores.apply(a, b, 1.1 if is_wrong else 1, oracle == "float64")

    options = {"accuracy": 2e-4, **({"reference": torch.matmul} if oracle == "reference" else {})}
    return product, [normal(32, 64), normal(64, 32)], options


def add_twins(name, build):
    def case(is_wrong):
        torch.manual_seed(0)
        return (*build(is_wrong), {})[:3]

    globals().update({f"right_{name}": lambda: case(False), f"wrong_{name}": lambda: case(True)})


for build, (name, dtype) in itertools.product([scatter, gather, message_passing], DTYPES.items()):
    # A longer running sum in a half type is a fault of its own.
    each = 64 if dtype.itemsize == 2 else 1024
    add_twins(f"{build.__name__}_of_{each}_in_{name}", functools.partial(build, dtype, each))
add_twins("scatter_of_1024_in_bfloat16", functools.partial(scatter, torch.bfloat16, 1024))
for oracle in ["float64", "reference"]:
    add_twins(f"tf32_kernel_against_{oracle}", functools.partial(tensor_cores, oracle))


def right_products_under_the_programs_tf32():
    """Scripts turn it on at their start. A processor with bfloat16 instructions then uses those."""
    torch.set_float32_matmul_precision("medium")

    def products(a, b):
        assert not torch.backends.cuda.matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32
        return F.conv2d((a @ b).view(1, 16, 8, 8), b.view(4, 16, 4, 8))

    torch.manual_seed(0)
    return products, [normal(32, 64), normal(64, 32)], {}


def right_dropout():
    torch.manual_seed(0)
    return lambda x: F.dropout(x.sin()), [normal(64, 64)], {}


def right_lengths_stay_on_the_host():
    def packed(x, lengths):
        return torch.nn.utils.rnn.pack_padded_sequence(x, lengths).data.sin()

    torch.manual_seed(0)
    return packed, [normal(4, 3, 2), torch.tensor([4, 2, 1])], {}


def right_result_goes_to_the_host():
    torch.manual_seed(0)
    return lambda x: x.sin().cpu(), [normal(5)], {}


def right_layer_in_a_closure():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(4, 3, device=DEVICE), normal(2, 4).detach()
    return lambda rows: layer(x[rows]).tanh(), [torch.tensor([1, 0])], {}
