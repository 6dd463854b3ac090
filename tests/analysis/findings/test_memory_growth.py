import pytest

from hpcprof.store.schema import MpiCall
from tests.support.planted import finding, kinds


def test_growth_gives_the_time_left_on_the_node(simulate):
    leak = {"rss": lambda t: 2 + 10 * t}
    # Two ranks gain 0.2 GiB a second, and 64 - 12 - 12 - 1 are left at the end.
    found = finding(simulate(leak, {}, leak), "memory-growth")
    assert found.ranks == (0, 2)
    assert found.message.endswith("node0000 reaches its limit of 64.0 GiB in another 3m15s")


def test_a_passing_peak_neither_hides_a_leak_nor_makes_one(simulate):
    def with_peak(until):
        return {"rss": lambda t: 2 + 10 * min(t, until) + 30 * (0.39 < t < 0.43)}

    assert kinds(simulate(with_peak(1))) == {"memory-growth": (0,)}
    assert not simulate(with_peak(0.78)).findings


@pytest.mark.parametrize("n_ticks", [1, 2, 3])
@pytest.mark.parametrize("last_tick", [47, 50])
def test_a_spike_near_the_end_does_not_count_as_growth(simulate, last_tick, n_ticks):
    def with_spike(rise):
        return {"rss": lambda t: 10 + rise * t + 0.8 * (0 <= last_tick - round(50 * t) < n_ticks)}

    assert not simulate(with_spike(2)).findings  # it gains less than a fifth
    assert "by 3.00 GiB a minute" in finding(simulate(with_spike(5)), "memory-growth").message


@pytest.mark.parametrize("n_ticks", [1, 2, 3])
def test_a_last_spike_before_memory_is_given_back_hides_no_leak(simulate, n_ticks):
    def freed(rise):
        def rss(t):
            tick = round(50 * t)
            return 1 if tick >= 45 + n_ticks else 10 + rise * t + 0.8 * (tick >= 45)

        return {"rss": rss}

    assert not simulate(freed(2)).findings
    assert "by 3.00 GiB a minute" in finding(simulate(freed(5)), "memory-growth").message


def test_a_leak_at_the_end_of_each_of_a_few_epochs_is_growth(simulate):
    assert kinds(simulate({"rss": lambda t: 2 + int(t * 4.9)})) == {"memory-growth": (0,)}


@pytest.mark.parametrize(
    "rss",
    [lambda t: 1 + min(t, 0.6) * 9, lambda t: 1 + min(t, 0.74) * 9, lambda t: 1 + t * 50 % 12.9],
)
def test_a_plateau_or_a_sawtooth_is_not_growth(simulate, rss):
    assert not simulate({"rss": rss}).findings


def test_communicators_that_are_never_freed(simulate):
    def more(sheet):
        sheet.put("dup", MpiCall("MPI_Comm_dup", "solve (a.c:9)", 50_000, 1, 0))
        sheet.put("free", MpiCall("MPI_Comm_free", "main (a.c:30)", 2, 1, 0))

    (found,) = simulate({"rss": lambda t: 1 + 4 * t}, more=more).findings
    assert "made 50,000 communicators, most with MPI_Comm_dup, and freed 2" in found.message
    assert "MPI_Comm_free" in found.advice
