"""PyTorch DistributedDataParallel with DataLoader workers: gloo on CPUs, NCCL on GPUs.

hpcprof run torchrun --standalone --nproc-per-node 2 examples/ddp_train.py
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import hpcprof

CLASSES, SIDE = 10, 16


class NoisyPatterns(Dataset):
    """Small images, made on demand: a fixed pattern for each class, under noise."""

    def __init__(self, count, first_seed):
        self.count, self.first_seed = count, first_seed
        random = torch.Generator().manual_seed(0)
        self.patterns = torch.randn(CLASSES, 1, SIDE, SIDE, generator=random)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        random = torch.Generator().manual_seed(self.first_seed + index)
        label = index % CLASSES
        return 0.3 * self.patterns[label] + torch.randn(1, SIDE, SIDE, generator=random), label


def make_loader(dataset, args, device):
    return DataLoader(
        dataset,
        batch_size=args.batch_size,
        sampler=DistributedSampler(dataset),
        num_workers=args.workers,
        persistent_workers=args.workers > 0,
        pin_memory=device.type == "cuda",
    )


def batches(loader, device):
    """The time in "load" is how long training stood waiting for its input."""
    for images, labels in hpcprof.region("load").iter(loader):
        yield images.to(device, non_blocking=True), labels.to(device, non_blocking=True)


def mean_over_ranks(total, count):
    sums = torch.stack([total, torch.full_like(total, count)])
    dist.all_reduce(sums)
    return (sums[0] / sums[1]).item()


def train_epoch(model, optimizer, loader, device):
    total = torch.zeros((), device=device)
    with hpcprof.phase("train") as phase:
        for images, labels in batches(loader, device):
            with hpcprof.region("forward"):
                loss = nn.functional.cross_entropy(model(images), labels)
            with hpcprof.region("backward"):  # the gradients are averaged over the ranks in here
                optimizer.zero_grad()
                loss.backward()
            with hpcprof.region("update"):
                optimizer.step()
            total += loss.detach() * len(labels)
            phase.samples += len(labels)
    return mean_over_ranks(total, len(loader.sampler))


@torch.no_grad()
def validate(model, loader, device):
    right = torch.zeros((), device=device)
    with hpcprof.phase("valid") as phase:
        for images, labels in batches(loader, device):
            with hpcprof.region("forward"):
                right += (model(images).argmax(dim=1) == labels).sum()
            phase.samples += len(labels)
    return mean_over_ranks(right, len(loader.sampler))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--samples", type=int, default=8192, help="an epoch, over all ranks")
    parser.add_argument("--batch-size", type=int, default=64, help="on each rank")
    parser.add_argument("--workers", type=int, default=1, help="of each rank's DataLoaders")
    args = parser.parse_args()

    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device)
    else:
        device = torch.device("cpu")
        dist.init_process_group("gloo")

    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (SIDE // 2) ** 2, CLASSES),
    )
    model = DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    train = make_loader(NoisyPatterns(args.samples, 1), args, device)
    valid = make_loader(NoisyPatterns(args.samples // 4, 1 + args.samples), args, device)

    for epoch in range(args.epochs):
        train.sampler.set_epoch(epoch)
        loss = train_epoch(model, optimizer, train, device)
        accuracy = validate(model, valid, device)
        hpcprof.log("loss", loss)
        hpcprof.log("accuracy", accuracy)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss:.4f}, accuracy {accuracy:.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
