"""Exits 1 unless a check on each GPU leaves every generator, and TF32, as the program had them."""

import gradcheck
import torch

torch.backends.cuda.matmul.allow_tf32 = True
gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
for device in gpus or ["cpu"]:
    x = torch.randn(64, 64, device=device)
    before = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
    gradcheck.assert_grads(lambda x: torch.nn.functional.dropout(x @ x), x)
    assert all(map(torch.equal, before, [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]))
    assert torch.backends.cuda.matmul.allow_tf32
