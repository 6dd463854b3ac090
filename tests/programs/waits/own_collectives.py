"""Two ranks without MPI meet through files. After the third meeting, rank 1 never comes again."""

import itertools
import os
import time
from pathlib import Path

from hpcprof.measure.runtime import channel
from hpcprof.wire.records import InCollective

rank = int(os.environ["PMI_RANK"])


def stuck():
    time.sleep(600)


for number in itertools.count(1):
    if (rank, number) == (1, 4):
        stuck()
    record = InCollective("barrier", "all", 2, number, time.monotonic())
    channel.send(record)
    Path(f"{number}-{rank}").touch()
    while not Path(f"{number}-{1 - rank}").exists():
        time.sleep(0.01)
    channel.send(record._replace(end=time.monotonic()))
