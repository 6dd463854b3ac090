"""The training loop itself fetches each sample from slow storage. Fixed: workers do.

After https://github.com/Lightning-AI/pytorch-lightning/issues/17410
"""

import time

import job
import torch


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        time.sleep(0.0005 * job.size)  # stands in for the storage's answer
        return torch.full((1024,), index / len(self)), index % 10


layers = torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 10)
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.SGD(model.parameters(), 0.001)
loader = torch.utils.data.DataLoader(Images(), batch_size=32, num_workers=2 * job.fixed)
for _, (inputs, labels) in zip(job.steps(), loader, strict=False):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
