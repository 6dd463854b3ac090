"""Hooks are set when the program imports a framework, and never by importing it."""

import importlib
import importlib.util
import sys
from importlib.machinery import SourceFileLoader

import pytest

import hpcprof
from hpcprof.commands import main
from hpcprof.measure.frameworks import when_imported
from tests.support.jobs import run_job


def test_a_callback_comes_after_the_import_which_it_leaves_as_it_was(tmp_path, monkeypatch):
    (tmp_path / "a_framework.py").write_text("its_loader = __loader__\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    when_imported("a_framework", lambda module: seen.append(type(module.its_loader)))
    assert importlib.util.find_spec("a_framework")
    assert (seen, "a_framework" in sys.modules) == ([], False)
    module = importlib.import_module("a_framework")
    when_imported("a_framework", seen.append)
    assert seen == [SourceFileLoader, sys.modules.pop("a_framework")]
    assert type(module.__spec__.loader) is SourceFileLoader


@pytest.mark.parametrize("is_on", [True, False])
def test_an_unknown_pytorch_costs_one_note_unless_the_hooks_are_off(is_on, tmp_path, capsys):
    (tmp_path / "torch.py").write_text("__version__ = '9.0'\nclass Tensor: pass\n")
    (tmp_path / "train.py").write_text("import torch\nprint('trained')\n")
    command = ["hpcprof", "run", "--quiet", "-o", "run", "train.py"]
    job = run_job(command, cwd=tmp_path, env={"HPCPROF_COLLECT_PYTORCH": int(is_on)}, check=True)
    assert (job.stdout, job.stderr) == ("trained\n", "")
    assert hpcprof.load(tmp_path / "run").steps.empty
    assert main(["report", str(tmp_path / "run")]) == 0
    assert capsys.readouterr().out.count("does not know PyTorch 9.0") == is_on
