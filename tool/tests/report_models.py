"""Writes the pages of a failing op and of a model, and a notebook's view of the op, to the working folder."""

from pathlib import Path

import gradcheck
import torch
from torch import nn


class RunningSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.cumsum(0)

    @staticmethod
    def backward(ctx, dy):
        return dy.cumsum(0)


class Block(nn.Module):
    def __init__(self, is_cut):
        super().__init__()
        self.up, self.down, self.is_cut = nn.Linear(24, 48), nn.Linear(48, 24), is_cut

    def forward(self, x):
        power = x.pow(2).mean(-1, keepdim=True)
        power = power.detach() if self.is_cut else power
        return x + self.down(self.up(x * power.rsqrt()).relu())


if __name__ == "__main__":
    torch.manual_seed(0)
    result = gradcheck.check(RunningSum.apply, torch.randn(8, dtype=torch.float64), name="running_sum")
    result.save("op.html")
    Path("notebook.html").write_text(f"<!doctype html><title>notebook</title>{result._repr_html_()}")
    model = nn.Sequential(nn.Embedding(40, 24), *(Block(k == 2) for k in range(4)), nn.Linear(24, 5))
    gradcheck.check(model, torch.randint(40, (12,)), name="model").save("model.html")
