"""When a recorder wakes.

A wake-up takes the core from its rank, and in a tightly coupled job all the others then wait too.
At random phases these delays would add up over the ranks. On the same marks of the wall clock,
they overlap.
"""

LONGEST_SEC = 60
_LONGEST_EARLY_SEC = 5  # a hang shows after two ticks, and its default threshold is 10 s


def tick_interval(elapsed_sec: float) -> float:
    """5% of the elapsed time up to 5 s, and later 1%. In whole seconds, so that ranks agree."""
    wanted_sec = max(min(elapsed_sec / 20, _LONGEST_EARLY_SEC), elapsed_sec / 100)
    return float(min(max(round(wanted_sec), 1), LONGEST_SEC))


def pause_sec(interval_sec: float, unix_sec: float) -> float:
    """Until the next multiple of the interval. Never longer than one, nor shorter than half."""
    left_sec = interval_sec - unix_sec % interval_sec
    # Rates over a moment are noise, so a mark that is too near is passed, and met in two steps.
    return left_sec if left_sec >= interval_sec / 2 else (left_sec + interval_sec) / 2


def glance_pause_sec(elapsed_sec: float, interval_sec: float, unix_sec: float) -> float:
    """Often at first, so that a short run has enough glances. Then each second, or twice a tick.

    From then on they share the ticks' marks, so each tick saves a wake-up.
    """
    early_sec, settled_sec = max(elapsed_sec / 40, 0.1), max(interval_sec / 2, 0.1)
    if 2 < interval_sec <= _LONGEST_EARLY_SEC and not interval_sec % 1:
        settled_sec = 1.0
    return early_sec if early_sec < settled_sec else pause_sec(settled_sec, unix_sec)
