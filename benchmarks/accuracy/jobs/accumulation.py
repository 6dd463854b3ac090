"""Gradients are added up over small batches, and DDP reduces after each. Fixed: no_sync().

After https://github.com/pytorch/pytorch/issues/43201
"""

import contextlib

import job
import torch

torch.distributed.init_process_group("gloo")
width, batches = int(1000 * job.size), 24
layers = torch.nn.Linear(1024, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), 0.001)
inputs, labels = torch.randn(16, 1024), torch.randint(10, (16,))
for _ in job.torch_steps():
    optimizer.zero_grad()
    for batch in range(batches):
        with model.no_sync() if job.fixed and batch < batches - 1 else contextlib.nullcontext():
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
torch.distributed.destroy_process_group()
