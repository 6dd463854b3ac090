import asyncio
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from hpcprof import HpcprofError, Logger, TimeLogger, timeit
from hpcprof.loggers import time_logger

PROGRAMS = Path(__file__).parents[1] / "programs"


def fill(logger, key, values):
    for value in values:
        logger.add(key, value)
    return logger


def test_indices_stay_absolute_past_maxlen():
    logger = Logger(maxlen=5)
    prompt, late = logger.register(), logger.register()
    before = time.time()
    fill(logger, "x", range(3))
    assert logger.flush(prompt)[:2] == ({"x": [0, 1, 2]}, {"x": [0, 1, 2]})
    fill(logger, "x", range(3, 7))
    values, indices, timestamps = logger.flush(prompt)
    assert values == indices == {"x": [3, 4, 5, 6]}
    assert timestamps["x"] == pytest.approx([before] * 4, abs=60)
    assert logger.flush(prompt) == ({}, {}, {})
    assert logger.missed(prompt) == {}

    assert logger.missed(late) == {"x": 2}
    assert logger.flush(late)[1] == {"x": [2, 3, 4, 5, 6]}
    assert logger.missed(late) == {"x": 2}
    assert logger.flush(logger.register())[0] == {"x": [2, 3, 4, 5, 6]}


def test_saving_and_reading_disturb_no_consumer(tmp_path):
    logger = Logger()
    consumer = logger.register()
    fill(logger, "file", [0.5, 1.5, 2.5])
    logger.flush(consumer)
    logger.save(tmp_path / "log.npz")
    fill(logger, "file", [3, 4, 5, 6])
    logger.get_data()["file"].clear()
    logger.save(tmp_path / "log.npz")
    assert logger.flush(consumer)[0] == {"file": [3, 4, 5, 6]}
    with np.load(tmp_path / "log.npz") as saved:
        assert saved["file"].tolist() == [0.5, 1.5, 2.5, 3, 4, 5, 6]
        assert saved["file@index"].tolist() == list(range(7))
        assert saved["file@time"].shape == (7,)
    assert pickle.loads(pickle.dumps(logger)).get_data() == logger.get_data()


@pytest.mark.parametrize(("key", "values"), [("y", [{}]), ("y", [[1], [1, 2]]), ("x@time", [1])])
def test_a_failed_save_leaves_the_old_file(tmp_path, key, values):
    logger = fill(Logger(), "x", [1])
    logger.save(tmp_path / "log.npz")
    old = (tmp_path / "log.npz").read_bytes()
    with pytest.raises(HpcprofError, match=repr(key)):
        fill(logger, key, values).save(tmp_path / "log.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


def test_flushing_while_a_thread_adds_keys():
    logger = Logger()
    consumer = logger.register()
    adder = threading.Thread(target=lambda: [logger.add(f"k{i % 500}", i) for i in range(30_000)])
    adder.start()
    seen = []
    while len(seen) < 30_000:
        adding = adder.is_alive()
        seen += [value for values in logger.flush(consumer)[0].values() for value in values]
        if not adding:
            break
    adder.join()
    assert sorted(seen) == list(range(30_000))


def test_a_child_forked_while_a_thread_logs_can_log():
    subprocess.run([sys.executable, PROGRAMS / "logger_forks.py"], check=True, timeout=60)


def test_bad_arguments():
    logger = Logger()
    logger.register()
    for unknown in (1, -1, "0", None):
        with pytest.raises(HpcprofError, match="register"):
            logger.flush(unknown)
    with pytest.raises(HpcprofError, match="maxlen"):
        Logger(maxlen=0)


def test_the_table_of_times(capsys):
    logger = TimeLogger(maxlen=5)
    fill(logger, "full", [1] * 8)
    fill(logger, "warm", [10, 1, 1])
    fill(logger, "spread", [0.5, 1, 3])
    fill(logger, "\x1bonce", [0.002])
    logger.print()
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "name count first later: mean ± deviation total",
        "warm 3 10.0 s 1.00 s ± 0 s 12.0 s",
        "full 8 1.00 s 1.00 s ± 0 s 8.00 s *",
        "spread 3 500 ms 2.00 s ± 1.00 s 4.50 s",
        "\\x1bonce 1 2.00 ms - 2.00 ms",
        "* full: the last 5 times are kept; the figures cover all",
    ]


def test_timeit():
    @timeit
    def bare(x):
        return x + 1

    @timeit("named")
    def failing():
        raise KeyError

    @timeit()
    async def waiting():
        await asyncio.sleep(0.02)
        return 7

    consumer = time_logger.register()
    time_logger.flush(consumer)
    assert (bare(1), bare(x=2), bare.__name__, asyncio.run(waiting())) == (2, 3, "bare", 7)
    with pytest.raises(KeyError):
        failing()
    times = time_logger.flush(consumer)[0]
    assert {key: len(values) for key, values in times.items()} == {
        "bare": 2,
        "waiting": 1,
        "named": 1,
    }
    assert times["waiting"][0] >= 0.019
