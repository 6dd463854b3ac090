from tests.support.shaped import working


def test_it_costs_the_whole_run_and_explains_all_waiting(simulate):
    facts = {"launcher_mismatch": "each rank is alone; start it with mpirun"}
    (found,) = simulate(*working(0.3, 1), facts=facts).findings
    assert (found.kind, found.ranks, found.cost_sec) == ("launcher-mismatch", (0, 1), 100)
    assert (found.message, found.advice) == ("each rank is alone", "Start it with mpirun.")
