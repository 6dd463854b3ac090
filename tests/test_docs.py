"""The manual and `--help` keep up with the code."""

import argparse
import importlib
import re
import shlex
from pathlib import Path

import pytest

import hpcprof
import hpcprof.kernels
import hpcprof.loggers
from hpcprof.commands import COMMANDS, main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    return [to for to in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in to]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_links_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} - set(links(PAGES[0])) == set()


def test_the_worked_examples_quote_their_inputs_as_they_are():
    script = (ROOT / "examples" / "signals_train.py").read_text().splitlines()
    page = (ROOT / "docs" / "example-pytorch.md").read_text()
    assert f"```text\n{script[30].strip()}\n{script[31].strip()}\n```" in page
    assert "in loader:" in script[54]
    assert "backward()" in script[57]
    (fix,) = re.findall(r'then "(.*)"', (ROOT / "examples" / "film.lmp").read_text())
    assert f"\n{fix}\n" in (ROOT / "docs" / "example-lammps.md").read_text()


@pytest.mark.parametrize("module", [hpcprof, hpcprof.kernels, hpcprof.loggers])
def test_the_api_page_names_every_public_name(module):
    named = re.findall(r"`(\w+)[`(]", (ROOT / "docs" / "api.md").read_text())
    assert set(module.__all__) - set(named) == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_the_command_accepts(name, capsys):
    with pytest.raises(SystemExit) as ended:
        main([name, "--help"])
    assert ended.value.code == 0
    examples = capsys.readouterr().out.partition("\nexample:\n")[2].splitlines()
    assert examples
    parser = argparse.ArgumentParser(allow_abbrev=False)
    importlib.import_module(f"hpcprof.commands.{name}").add_arguments(parser)
    for example in examples:
        _, found, arguments = example.partition(f"hpcprof {name}")
        assert found, example
        parser.parse_args(shlex.split(arguments.partition(">")[0], comments=True))
