"""Jobs with no call of hpcprof: jobs.py ddp|spawn|lightning|trainer|inference|endless [SAMPLES]

Each rank prints a line of JSON: its own counts and clock for each phase, and its losses.
"""

import json
import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

N_SAMPLES = int(sys.argv[2]) if sys.argv[2:] else 200
EPOCHS, BATCH = 2, 16


class Tally:
    def __init__(self):
        self.phases, self.losses = {}, []

    def begin(self):
        self.start, self.samples, self.steps = time.perf_counter(), 0, 0

    def end(self, phase):
        epoch = [self.steps, self.samples, time.perf_counter() - self.start]
        self.phases.setdefault(phase, []).append(epoch)

    def show(self, rank=0):
        losses = [float(loss).hex() for loss in self.losses]
        os.write(1, json.dumps({"rank": rank, "losses": losses, **self.phases}).encode() + b"\n")


tally = Tally()


def data(count):
    return TensorDataset(torch.randn(count, 256), torch.randint(10, (count,)))


def network():
    layers = torch.nn.Linear(256, 1024), torch.nn.Dropout(), torch.nn.Linear(1024, 1024)
    return torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Linear(1024, 10))


def ddp(rank=None, store=None):
    where = {} if rank is None else {"init_method": store, "rank": rank, "world_size": 2}
    dist.init_process_group("gloo", **where)
    torch.manual_seed(0)
    dataset, model = data(N_SAMPLES), torch.nn.parallel.DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader = DataLoader(dataset, BATCH, sampler=DistributedSampler(dataset))
    for _ in range(EPOCHS):
        tally.begin()
        for x, y in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            tally.losses.append(loss.item())
            tally.steps, tally.samples = tally.steps + 1, tally.samples + len(y)
        tally.end("train")
    tally.show(dist.get_rank())
    dist.destroy_process_group()


def spawn():
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(ddp, (f"file://{folder}/store",), nprocs=2)


def inference():
    model, loader = network().eval(), DataLoader(data(N_SAMPLES), BATCH, shuffle=True)
    tally.begin()
    for x, _ in loader:
        with torch.inference_mode():
            tally.losses.append(model(x).sum().item())
        tally.steps, tally.samples = tally.steps + 1, tally.samples + len(x)
    tally.end("inference")
    tally.show()


def endless():
    """Stops for good in the fourth step of its second epoch."""
    model = network()
    optimizer, loader = torch.optim.SGD(model.parameters(), 0.01), DataLoader(data(80), BATCH)
    for step, (x, y) in enumerate(batch for _ in range(2) for batch in loader):
        if step == 8:
            print("stuck", flush=True)
            time.sleep(3600)
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()


def lightning():
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

        def on_train_epoch_start(self):
            tally.begin()
            self.first_step = self.global_step

        def training_step(self, batch, _):
            loss = torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
            tally.losses.append(loss.item())
            tally.samples += len(batch[1])
            return loss

        def on_train_batch_end(self, *_):
            if self.trainer.is_last_batch:
                tally.steps = self.global_step - self.first_step
                tally.end("train")

        def on_validation_epoch_start(self):
            tally.begin()

        def validation_step(self, batch, _):
            self.net(batch[0])
            tally.steps, tally.samples = tally.steps + 1, tally.samples + len(batch[1])

        def on_validation_epoch_end(self):
            if not self.trainer.sanity_checking:
                tally.end("inference")

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(
        accelerator="cpu", devices=2, max_epochs=EPOCHS, accumulate_grad_batches=2, **quiet
    )
    loaders = DataLoader(data(N_SAMPLES), BATCH), DataLoader(data(N_SAMPLES), BATCH)
    trainer.fit(Module(), *loaders)
    tally.show(trainer.global_rank)


def trainer():
    import transformers as hf

    class Clock(hf.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            tally.begin()

        def on_step_end(self, args, state, control, **_):
            tally.steps += 1
            if state.global_step == state.max_steps or state.epoch % 1 == 0:
                tally.end("train")

    class Counting(hf.Trainer):
        def training_step(self, model, inputs, *args):
            tally.samples += len(inputs["labels"])
            tally.losses.append(loss := super().training_step(model, inputs, *args))
            return loss

        def prediction_step(self, model, inputs, *args, **kwargs):
            result = super().prediction_step(model, inputs, *args, **kwargs)
            tally.steps, tally.samples = tally.steps + 1, tally.samples + len(inputs["labels"])
            return result

    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes["intermediate_size"] = 128
    model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=99, **sizes))
    rows = [{"input_ids": torch.randint(99, (32,)), "labels": i % 2} for i in range(N_SAMPLES)]
    arguments = hf.TrainingArguments(
        "checkpoints",
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        gradient_accumulation_steps=3,
        num_train_epochs=1.6,  # it stops in mid-epoch, with a batch read ahead
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    runner = Counting(model, arguments, train_dataset=rows, callbacks=[Clock()])
    runner.train()
    tally.begin()
    runner.evaluate(rows)
    tally.end("inference")
    tally.show()


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
