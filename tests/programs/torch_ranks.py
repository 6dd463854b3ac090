"""Two gloo ranks that know nothing of hpcprof, started by `mp.spawn` unless a launcher did.

    torch_ranks.py FOLDER [hang|raise]

Each prints its losses and compiled graphs as a line of JSON. Lines that tests name end in a mark.
"""

import json
import multiprocessing
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed import all_reduce
from torch.nn.parallel import DistributedDataParallel

FOLDER, END = sys.argv[1], sys.argv[2:]


def plain_calls(rank, pair):
    values = torch.ones(100)
    time.sleep(0.5 * rank)
    all_reduce(values)  # late
    all_reduce(values, async_op=True).wait()  # async
    dist.broadcast(values, 1)  # broadcast
    dist.all_gather([values.clone(), values.clone()], values, group=pair)  # gather
    (dist.recv if rank else dist.send)(values, 1 - rank)  # pairwise


def train(rank):
    layers = torch.nn.Linear(10, 20), torch.nn.BatchNorm1d(20), torch.nn.Linear(20, 1)
    model, other = map(
        DistributedDataParallel, (torch.nn.Sequential(*layers), torch.nn.Linear(9, 9))
    )
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for batch in torch.utils.data.DataLoader(torch.randn(24, 10), 4, shuffle=True, num_workers=1):
        optimizer.zero_grad()
        with model.no_sync():
            model(batch).sum().backward()
        loss = model(batch).square().mean()
        time.sleep(0.1 * rank)
        loss.backward()  # reduces
        optimizer.step()
        losses.append(loss.item().hex())
    pending = other(torch.ones(9)).sum()
    torch.ones(1, requires_grad=True).sum().backward()  # unrelated
    pending.backward()  # other
    return model, losses


def compiled_graphs(model):
    graphs = []

    def backend(graph, inputs):
        graphs.append([str(node.target).partition(" at ")[0] for node in graph.graph.nodes])
        return graph.forward

    @torch.compile(backend=backend)
    def step(batch):
        batch = batch * 2
        all_reduce(batch)
        model(batch).sum().backward()
        return batch + 1

    step(torch.randn(4, 10))
    return graphs


def main(rank):
    torch.manual_seed(rank)
    dist.init_process_group("gloo", f"file://{FOLDER}/store", rank=rank, world_size=2)
    pair = dist.new_group()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(abs, [1])
    plain_calls(rank, pair)
    model, losses = train(rank)
    said = {"rank": rank, "losses": losses, "graphs": END == ["hang"] or compiled_graphs(model)}
    os.write(1, json.dumps(said).encode() + b"\n")
    if END == ["raise"]:
        dist.barrier()  # both have printed
        if rank == 1:
            raise ValueError("planted")
        signal.pause()  # were rank 0 to fail too, its parent might end rank 1 first
    if END == ["hang"] and rank == 1:
        model(torch.ones(4, 10)).sum().backward()  # extra
    dist.barrier(pair)  # last
    dist.destroy_process_group()


if __name__ == "__main__":
    if "RANK" in os.environ:
        main(int(os.environ["RANK"]))
    else:
        torch.multiprocessing.start_processes(main, nprocs=2, start_method=os.environ["START"])
