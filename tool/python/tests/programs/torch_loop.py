"""A training loop, alone or under torchrun. With an argument, it never clears its gradients."""

import os
import sys

import torch
import torch.distributed as dist

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.Dropout(0.2), torch.nn.Tanh(), torch.nn.Linear(16, 1))
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
    torch.manual_seed(dist.get_rank())
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(4):
    loss = model(torch.randn(8, 6)).square().mean()
    loss.backward()
    optimizer.step()
    if not sys.argv[1:]:
        optimizer.zero_grad()
if os.environ.get("RANK", "0") == "0":
    print(loss.item().hex(), flush=True)
if dist.is_initialized():
    dist.destroy_process_group()
