"""When a recorder wakes.

A wake-up takes the core from its rank, and in a tightly coupled job all the others then wait too.
At random phases these delays would add up over the ranks. On the same marks of the wall clock,
they overlap.
"""

LONGEST_SEC = 60
_LONGEST_EARLY_SEC = 5  # a hang shows after two ticks, and its default threshold is 10 s
_EARLY_GLANCES_SEC = (0.1, 0.25, 0.5, 1.0)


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
    """Often at first, so that a short run has enough glances, and later twice a tick.

    They share the ticks' marks, so each tick saves a wake-up.
    """
    early_sec = [sec for sec in _EARLY_GLANCES_SEC if elapsed_sec <= 40 * sec]
    return pause_sec(min([*early_sec, max(interval_sec / 2, 0.1)]), unix_sec)
