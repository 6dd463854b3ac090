import pytest

from hpcprof import HpcprofError, MemoryEstimate, declare_memory
from hpcprof.measure.api import declare
from hpcprof.measure.runtime import link
from hpcprof.wire.protocol import Settings


@pytest.fixture(autouse=True)
def nothing_declared(monkeypatch):
    monkeypatch.setattr(declare, "_declared", None)


def estimate_of(n_bytes):
    estimate = MemoryEstimate()
    estimate.add_key("a", n_bytes, "u1")
    return estimate


def test_with_no_recorder_the_machines_limit_counts(capsys):
    declare_memory(estimate_of(1000))
    assert capsys.readouterr() == ("", "")
    declare_memory(estimate_of(2**60))
    out, err = capsys.readouterr()
    assert out == ""
    assert "estimate is 1.00 EiB, over this node's limit" in err
    with pytest.raises(HpcprofError, match="not a memory estimate"):
        declare_memory(1000)


@pytest.mark.parametrize(
    ("n_ranks", "is_first", "warns"), [(3, True, False), (4, True, True), (4, False, False)]
)
def test_the_first_rank_warns_for_the_node(monkeypatch, capsys, n_ranks, is_first, warns):
    node = Settings(memory_limit_bytes=3 << 30, local_size=n_ranks, local_rank=int(not is_first))
    monkeypatch.setattr(link, "settings", node)
    declare_memory(estimate_of(1 << 30))
    assert capsys.readouterr().err == warns * (
        "hpcprof: warning: the memory estimate is 4.00 GiB for 4 ranks of 1.00 GiB, over this "
        "node's limit of 3.00 GiB; run at most 3 per node, or ask for more memory\n"
    )
