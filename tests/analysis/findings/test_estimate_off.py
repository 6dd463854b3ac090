from tests.support.planted import kinds
from tests.support.shaped import GIB


def test_an_estimate_that_is_too_high_or_only_a_lower_bound(simulate):
    def declared(size, lower_bound):
        return simulate({}, facts={"estimate": {"bytes": size, "lower_bound": lower_bound}})

    assert kinds(declared(8 * GIB, False)) == {"estimate-off": (0,)}
    assert not declared(GIB // 8, True).findings


def test_only_the_wrong_estimate_is_off(simulate):
    facts = {"estimate": {"bytes": GIB, "lower_bound": False}}
    (found,) = simulate({"rss": 1.9}, {"rss": 3}, facts=facts).findings
    assert (found.kind, found.ranks, found.cost_sec) == ("estimate-off", (1,), 0)
    assert found.message == "rank 1 declared 1.00 GiB but peaked at 3.00 GiB"


def test_what_was_held_before_the_declaration_does_not_count(simulate):
    facts = {"estimate": {"bytes": GIB // 8, "lower_bound": False, "held_bytes": GIB * 7 // 8}}
    assert not simulate({}, facts=facts).findings
