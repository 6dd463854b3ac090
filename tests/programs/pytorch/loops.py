"""Many forms of training and inference loop in one process, as importing PyTorch is slow.

Each counts in a fresh ledger, and prints a line of JSON with what that ledger holds in the end.
"""

import gc
import io
import itertools
import json
import pickle
import queue
import sys
import threading
import traceback
import types
import warnings
import weakref

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler

from hpcprof.measure.frameworks import step_totals, torch_steps
from hpcprof.wire import step_ledger

warnings.simplefilter("ignore")
model = torch.nn.Linear(4, 2)


class Rows(torch.utils.data.Dataset):
    def __init__(self, count=100, form=lambda x, i: (x, i % 2)):
        self.count, self.form = count, form

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.form(torch.ones(4), index)


class Stream(IterableDataset):
    """100 samples, shared between the workers."""

    def __init__(self, form=lambda x, i: (x, i % 2)):
        self.form = form

    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        first, step = (info.id, info.num_workers) if info else (0, 1)
        return (self.form(torch.ones(4), index) for index in range(first, 100, step))


class Custom:
    def __init__(self, samples):
        self.time_major = torch.zeros(49, len(samples), 4)


def sgd(kind=torch.optim.SGD):
    return kind(model.parameters(), 0.001)


def loss():
    return model(torch.ones(4)).sum()


def train(loader, epochs=1, optimizer=None):
    optimizer = optimizer or sgd()
    for _ in range(epochs):
        for _ in loader:
            loss().backward()
            optimizer.step()


def infer(batches):
    for _ in batches:
        with torch.no_grad():
            loss()


def short_last_batch():
    train(DataLoader(Rows(), 16), 3)


def dropped_last_batch():
    train(DataLoader(Rows(), 16, drop_last=True))


def texts():
    train(DataLoader(Rows(form=lambda x, i: {"text": "a b", "x": x}), 16))


def custom_batches_from_workers():
    train(DataLoader(Rows(), 16, collate_fn=Custom, num_workers=2, persistent_workers=True), 2)


def sampler_of_batches():
    batches = BatchSampler(SequentialSampler(range(100)), 16, False)
    train(DataLoader(Rows(form=lambda x, i: x), None, sampler=batches))


def stream():
    train(DataLoader(Stream(), 16, collate_fn=lambda samples: object()))


def stream_from_workers():
    train(DataLoader(Stream(lambda x, i: {"text": "a", "x": x}), 16, num_workers=2))


def time_major_stream_from_workers():
    train(DataLoader(Stream(), 16, collate_fn=Custom, num_workers=2))


def ready_made_batches():
    train(DataLoader(Stream(lambda x, i: (torch.ones(3, 4), torch.ones(3))), None))


def batches_of_unknown_size():
    train(DataLoader(Stream(lambda x, i: torch.ones(3, 4)), None))


def accumulation_with_a_last_step():
    optimizer = sgd()
    for i, _ in enumerate(DataLoader(Rows(), 16), 1):
        loss().backward()
        if i % 3 == 0:
            optimizer.step()
    optimizer.step()


def one_backward_for_two_batches():
    optimizer = sgd()
    for i, _ in enumerate(DataLoader(Rows(), 10), 1):
        if i % 2 == 0:
            loss().backward()
            optimizer.step()


def two_optimizers():
    optimizers = sgd(), sgd()
    for _ in DataLoader(Rows(), 16):
        for optimizer in optimizers:
            loss().backward()
            optimizer.step()


def optimizer_that_calls_its_base():
    class Mine(torch.optim.SGD):
        def step(self):
            super().step()

    sgd()
    train(DataLoader(Rows(), 16), optimizer=sgd(Mine))


def closure():
    optimizer = sgd()
    for _ in DataLoader(Rows(), 16):
        optimizer.step(lambda: loss().backward())


def no_optimizer():
    for _ in DataLoader(Rows(), 16):
        loss().backward()


def no_loader():
    train(range(9))


def a_new_iterator_for_each_batch():
    loader = DataLoader(Rows(), 16)
    train(next(iter(loader)) for _ in range(9))


def made_up_steps_first():
    train(range(2))
    train(DataLoader(Rows(), 16))


def validation_after_each_epoch():
    training, validation = DataLoader(Rows(), 16), DataLoader(Rows(30), 16)
    for _ in range(2):
        train(training)
        infer(validation)


def validation_within_an_epoch():
    optimizer, validation = sgd(), iter(DataLoader(Rows(), 5))
    for i, _ in enumerate(DataLoader(Rows(), 10), 1):
        loss().backward()
        optimizer.step()
        if i % 4 == 0:
            infer(itertools.islice(validation, 3))


def validation_on_the_training_loader():
    loader = DataLoader(Rows(), 16)
    for _ in range(2):
        train(loader)
        infer(loader)


def a_look_and_a_mean_before_training():
    loader = DataLoader(Rows(), 16)
    next(iter(loader))
    sum(x.mean() for x, _ in loader)
    train(loader)


def batch_fetched_in_vain():
    optimizer, loader = sgd(), DataLoader(Rows(), 16, num_workers=1, persistent_workers=True)
    for _ in range(2):
        for i, _ in enumerate(loader):
            if i == 3:
                break
            loss().backward()
            optimizer.step()


def two_loaders_side_by_side():
    def endless(loader):
        while True:
            yield from loader

    train(zip(DataLoader(Rows(), 10), endless(DataLoader(Rows(6), 2)), strict=False))


def reading_ahead():
    def ahead(loader):
        for batch, _ in itertools.pairwise(itertools.chain(loader, [None])):
            yield batch

    for _ in range(2):
        train(ahead(DataLoader(Rows(), 16)))


def reading_in_a_thread():
    batches = queue.Queue(1)
    feed = lambda: [batches.put(b) for b in itertools.chain(DataLoader(Rows(), 16), [None])]  # noqa: E731
    threading.Thread(target=feed).start()
    train(iter(batches.get, None))


def a_thread_that_gets_further_ahead():
    def fetch(count):
        thread = threading.Thread(target=list, args=[itertools.islice(batches, count)])
        thread.start()
        thread.join()

    batches, optimizer = iter(DataLoader(Rows(), 16)), sgd()
    for before, within in (1, 0), (3, 0), (3, 0), (0, 0), (0, 1), (0, 0), (0, 0):
        fetch(before)
        loss().backward()
        fetch(within)
        optimizer.step()


def a_bad_sample():
    batches, optimizer = iter(DataLoader(Rows(form=lambda x, i: 1 / (i - 20)), 16)), sgd()
    for _ in range(7):
        try:
            next(batches)
        except ZeroDivisionError as error:
            assert "hpcprof/measure" not in "".join(traceback.format_exception(error))
            continue
        loss().backward()
        optimizer.step()


def long_loops():
    """Most of their steps are counted in C."""
    optimizer = sgd()
    for i, _ in enumerate(DataLoader(Rows(1001), 2), 1):
        loss().backward()
        if i % 3 == 0:
            optimizer.step()
    infer(DataLoader(Rows(1001), 2))


def inference_alone():
    infer(DataLoader(Rows(), 16))


def inference_that_never_asks_for_more():
    inference_that_never_asks_for_more.kept = batches = iter(DataLoader(Rows(), 16))
    infer(itertools.islice(batches, 7))


def checkpoints():
    optimizer = sgd()
    for _ in DataLoader(Rows(), 16):
        loss().backward()
        optimizer.step()
        torch.save(model.state_dict(), io.BytesIO())
        pickle.dumps(model.weight)


def a_resumed_epoch():
    batches = iter(DataLoader(Rows(), 16))
    batches._sampler_iter = iter([[1, 2], [3]])
    train(batches)


def nothing_is_kept():
    """Hugging Face's collators hold the model."""
    collator = torch.nn.Identity()
    loader = DataLoader(Stream(), 16, collate_fn=collator)
    collator.batches = iter(loader)
    train(collator.batches)
    kept = [weakref.ref(one) for one in (collator, collator.batches, loader, loader.dataset)]
    del collator, loader
    gc.collect()
    assert [one() for one in kept] == [None] * 4


def scripted():
    @torch.jit.script
    def both(x: torch.Tensor, path: str):
        torch.autograd.backward(x)
        torch.save(x, path)

    assert {"aten::backward", "aten::save"} <= {node.kind() for node in both.graph.nodes()}


def random_numbers():
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout())
    optimizer, losses = torch.optim.Adam(net.parameters()), []
    noisy = Rows(form=lambda x, i: x * i + torch.rand(4))
    for x in DataLoader(noisy, 16, shuffle=True, num_workers=1):
        losses.append(net(x).sum())
        losses[-1].backward()
        optimizer.step()
    return [value.item().hex() for value in (*losses, torch.rand(()))]


def compiled(optimizer):
    graphs = []

    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    @torch.compile(backend=backend)
    def step(x):
        model(x).sum().backward()
        optimizer.step()
        return x + 1

    torch.compiler.reset()
    for x, _ in DataLoader(Rows(), 10):
        step(x)
    return graphs


def compiled_step():
    return compiled(sgd(torch.optim.Adam))


def compiled_step_of_an_own_optimizer():
    class Mine(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            model.bias.sub_(0.001)

    return compiled(Mine(model.parameters(), {}))


def counted():
    torch_steps._open(None)
    ledger = step_ledger.StepLedger(types.SimpleNamespace(memory=step_totals._mapped[-1]))
    found = {"checkpoints": ledger.process()[step_ledger.CHECKPOINTS]}
    for name in step_ledger.PHASES:
        state = ledger.phase(name)
        totals = step_ledger.with_epoch(state.totals, state.open, state.is_whole)
        steps, optimizer_steps, batches = map(sum, zip(state.ended[:3], state.open, strict=False))
        found[name] = [totals.epochs, steps, optimizer_steps, batches, totals.samples]
        assert sum(state.bins) == max(steps - 1, 0), "each step but the first has been timed"
    return found


if __name__ == "__main__":
    for name in sys.argv[1:]:
        torch_steps._open("again")
        result = globals()[name]()
        is_on = torch_steps._events is not None
        print(json.dumps({"name": name, "result": result, **(counted() if is_on else {})}))
