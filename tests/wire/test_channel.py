import os

from hpcprof.wire import channel


def new_ring():
    ring, fd = channel.create()
    os.close(fd)
    return ring


def test_records_come_back_in_order_across_the_rings_end():
    ring, read = new_ring(), []
    for i in range(100):
        ring.write(b'[%d,"%s"]\n' % (i, b"x" * 70_001), 0)
        if i % 7 == 6 or i == 99:
            while records := ring.read(most_bytes=1000):
                read += records
    assert read == [[i, "x" * 70_001] for i in range(100)]
    assert (ring.dropped, ring.used_bytes) == (0, 0)


def test_a_full_ring_counts_what_it_drops_and_keeps_its_reserve():
    ring, line = new_ring(), b'["%s"]\n' % (b"x" * 1019)
    for _ in range(3000):
        ring.write(line, channel.RESERVE)
    assert ring.dropped == 3000 - (channel.CAPACITY - channel.RESERVE) // 1024
    ring.write(b'["phase"]\n', 0)
    assert ring.read(channel.CAPACITY)[-1] == ["phase"]


def test_a_barrier_stands_between_reading_the_head_the_lines_and_moving_the_tail(monkeypatch):
    ring, seen = new_ring(), []
    monkeypatch.setattr(
        channel, "memory_barrier", lambda: seen.append((ring._bytes(0, 4), ring.used_bytes))
    )
    assert ring.write(b"[1]\n", 0) == 4
    assert (ring.read(), seen, ring.used_bytes) == ([[1]], [(b"[1]\n", 4)] * 2, 0)
