"""An RMSNorm in Triton for `--target torch:triton_norm.py`, model-written. Its cases are in triton_norm.jsonl."""

import torch
import triton
import triton.language as tl

ROWS_IN_A_TILE = 8


@triton.jit
def _forward(x_ptr, weight_ptr, y_ptr, scale_ptr, width, eps, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=0).to(tl.float32)
    weight = tl.load(weight_ptr + cols, mask=cols < width)
    scale = tl.rsqrt(tl.sum(x * x) / width + eps)
    tl.store(scale_ptr + row, scale)
    tl.store(y_ptr + row * width + cols, (x * scale).to(weight.dtype) * weight, mask=cols < width)


@triton.jit
def _backward(
    dy_ptr,
    x_ptr,
    weight_ptr,
    scale_ptr,
    dx_ptr,
    dw_ptr,
    height,
    dw_height,
    width,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    rows, cols = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)
    places, inside = rows * width + cols[None, :], (rows < height) & (cols[None, :] < width)
    dy = tl.load(dy_ptr + places, mask=inside, other=0).to(tl.float32)
    scale = tl.load(scale_ptr + rows, mask=rows < height, other=0)
    unit = tl.load(x_ptr + places, mask=inside, other=0).to(tl.float32) * scale
    g = dy * tl.load(weight_ptr + cols, mask=cols < width, other=0)[None, :]
    tl.store(dx_ptr + places, scale * (g - unit * tl.sum(g * unit, 1)[:, None] / width), mask=inside)
    tl.atomic_add(dw_ptr + cols, tl.sum(tl.where(rows < dw_height, dy * unit, 0), 0), mask=cols < width)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps, drops_tail):
        x, weight = x.contiguous(), weight.contiguous()
        y, scale = torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)
        _forward[(len(x),)](x, weight, y, scale, len(weight), eps, BLOCK=triton.next_power_of_2(len(weight)))
        ctx.save_for_backward(x, weight, scale)
        ctx.drops_tail = drops_tail
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, scale = ctx.saved_tensors
        height, width = x.shape
        dx, dw = torch.empty_like(x), torch.zeros_like(weight, dtype=torch.float32)
        dw_height = height // ROWS_IN_A_TILE * ROWS_IN_A_TILE if ctx.drops_tail else height
        _backward[(triton.cdiv(height, ROWS_IN_A_TILE),)](
            dy.contiguous(),
            x,
            weight,
            scale,
            dx,
            dw,
            height,
            dw_height,
            width,
            ROWS_IN_A_TILE,
            triton.next_power_of_2(width),
        )
        return dx, dw.to(weight.dtype), None, None


def rms_norm(x, weight, eps):
    return _RmsNorm.apply(x, weight, eps, False)


def rms_norm_whole_tiles(x, weight, eps):
    """Wrong on purpose: the weight's gradient leaves out the rows of a partial last tile."""
    return _RmsNorm.apply(x, weight, eps, True)


def rms_norm_plain(x, weight, eps):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight
