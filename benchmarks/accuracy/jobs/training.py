"""Healthy: DDP with large batches, from data in memory."""

import job
import torch

torch.distributed.init_process_group("gloo")
batch = int(2048 * job.size)
layers = torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), 0.001)
batches = [(torch.randn(batch, 512), torch.randint(10, (batch,))) for _ in range(4)]
for _ in job.torch_steps():
    for inputs, labels in torch.utils.data.DataLoader(batches, batch_size=None):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
torch.distributed.destroy_process_group()
