"""Where files are kept is asked on a thread, which may be slow to answer."""

import os
import threading

from hpcprof.record.collectors import file_homes


def test_only_the_last_tick_waits_for_late_answers(tmp_path, monkeypatch):
    homes, may_answer = file_homes.FileHomes(), threading.Event()
    look = homes._look
    monkeypatch.setattr(homes, "_look", lambda asked: may_answer.wait(60) and look(asked))
    monkeypatch.setattr(file_homes, "_LAST_PATIENCE_SEC", 60)
    for number in (1, 2):
        (tmp_path / str(number)).write_bytes(b"x" * number)
        homes.ask(number, os.fsencode(tmp_path / str(number)), about_the_file=True)
        assert homes.answers(is_last=False) == []
    threading.Timer(0.3, may_answer.set).start()
    assert sorted(homes.answers(is_last=True)) == [1, 2]
    assert [homes.found[number].size_bytes for number in (1, 2)] == [1, 2]
