"""Trains a classifier of noisy signals, in plain PyTorch. It makes no call to hpcprof.

    hpcprof run examples/signals_train.py

docs/example-pytorch.md finds out why it is slow. `--fast` is the fix.
"""

import argparse
import math
import random

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

CLASSES, LENGTH, SAMPLES = 10, 512, 12800


class Signals(Dataset):
    """Sine waves under noise, made on demand. The label is the frequency."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        label, noise = index % CLASSES, random.Random(index).random
        step = 0.02 * (label + 1)
        wave = [math.sin(step * t) + 16 * (noise() - 0.5) for t in range(LENGTH)]
        return torch.tensor(wave), label


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--workers", type=int, default=0, help="of the DataLoader")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--fast", action="store_true", help="make the waves with tensors")
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(LENGTH, 1024),
        nn.ReLU(),
        nn.Linear(1024, 1024),
        nn.ReLU(),
        nn.Linear(1024, CLASSES),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    dataset = FastSignals(SAMPLES) if args.fast else Signals(SAMPLES)
    loader = DataLoader(dataset, batch_size=64, num_workers=args.workers)
    for epoch in range(args.epochs):
        for waves, labels in loader:
            loss = nn.functional.cross_entropy(model(waves), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}", flush=True)


class FastSignals(Signals):
    """The fix: the same kind of wave, with no Python list in between."""

    times = torch.arange(LENGTH)

    def __getitem__(self, index):
        label = index % CLASSES
        noise = torch.rand(LENGTH, generator=torch.Generator().manual_seed(index))
        return torch.sin(0.02 * (label + 1) * self.times) + 16 * (noise - 0.5), label


if __name__ == "__main__":
    main()
