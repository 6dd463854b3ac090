"""A Lightning script with no hpcprof call in it. Lightning starts the ranks itself, or srun does.

hpcprof run examples/lightning_train.py --devices 2
"""

import argparse

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FEATURES, CLASSES = 64, 10


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FEATURES, 256), nn.ReLU(), nn.Linear(256, CLASSES))

    def training_step(self, batch):
        inputs, labels = batch
        loss = nn.functional.cross_entropy(self.layers(inputs), labels)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_train_epoch_end(self):
        self.print(f"epoch {self.current_epoch}: loss {self.trainer.callback_metrics['loss']:.8f}")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--samples", type=int, default=32768, help="an epoch, over all ranks")
    parser.add_argument("--batch-size", type=int, default=64, help="on each rank")
    parser.add_argument("--devices", type=int, default=2, help="ranks on each node")
    parser.add_argument("--nodes", type=int, default=1)
    args = parser.parse_args()

    lightning.seed_everything(0, verbose=False)
    inputs = torch.randn(args.samples, FEATURES)
    data = TensorDataset(inputs, inputs[:, :CLASSES].argmax(dim=1))
    trainer = lightning.Trainer(
        devices=args.devices,
        num_nodes=args.nodes,
        strategy="ddp",
        max_epochs=args.epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Classifier(), DataLoader(data, args.batch_size, shuffle=True))


if __name__ == "__main__":
    main()
