"""`report --json` and `export` still give the values that format 1's release gave.

Keys, columns and files may be added. released.json.xz holds what `outputs` returned at commit
1e576e4. A value that was wrong then is listed in CORRECTED; the stored output never changes.
"""

import contextlib
import csv
import fnmatch
import io
import json
import lzma
import shutil
from datetime import datetime
from pathlib import Path

import pytest

import hpcprof
from hpcprof.commands import main

STORED = Path(__file__).parents[1] / "stored" / "format-1"
# Patterns such as "killed/json/findings/*/advice", each with its reason.
CORRECTED = (
    # The time at stake is what even work would save, and the lost time is now a second finding.
    *("killed/json/findings", "killed/findings.csv/*"),
)


def outputs(name):
    """Of a copy of a stored run, made in the working directory."""
    shutil.copytree(STORED / name, name)
    with contextlib.redirect_stdout(printed := io.StringIO()):
        assert main(["report", name, "--json", "--all"]) == 0
        assert main(["report", name, "--json"]) == 0
        assert main(["export", name, "-o", f"{name}-out"]) == 0
    full, brief = map(json.loads, printed.getvalue().splitlines()[:2])
    found = {"json": full, "brief": {key: value == full[key] for key, value in brief.items()}}
    for path in Path(f"{name}-out").iterdir():
        if path.suffix not in (".csv", ".json"):
            continue
        lines = path.read_text().splitlines()
        if path.suffix == ".csv":
            header, *rows = csv.reader(lines)
            found[path.name] = {key: [row[i] for row in rows] for i, key in enumerate(header)}
        else:
            found[path.name] = json.loads(lines[0]) | {"exporter": ""}  # it holds the version
    # These are in the reader's time zone.
    full["info"]["start"] = datetime.fromisoformat(full["info"]["start"]).timestamp()
    found["run.csv"]["start"] = datetime.fromisoformat(found["run.csv"]["start"][0]).timestamp()
    return found


def differences(old, new, path):
    if any(fnmatch.fnmatchcase(path, pattern) for pattern in CORRECTED):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from differences(old[key], new.get(key, "(missing)"), f"{path}/{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for i, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}/{i}")
    elif type(old) is not type(new) or not (old == new or are_close(old, new)):
        yield f"{path}: {old!r} became {new!r}"


def are_close(old, new):
    """Sums may be taken in another order."""
    try:
        return float(new) == pytest.approx(float(old), rel=1e-9)
    except (TypeError, ValueError):
        return False


@pytest.mark.parametrize("name", ["complete", "cprofile", "killed"])
def test_json_and_export_keep_their_values(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    released = json.loads(lzma.decompress((STORED / "released.json.xz").read_bytes()))
    assert list(differences(released[name], outputs(name), name)) == []


def test_the_corrected_finding_differs_only_in_its_cost():
    released = json.loads(lzma.decompress((STORED / "released.json.xz").read_bytes()))
    (old,) = released["killed"]["json"]["findings"]
    new = hpcprof.load(STORED / "killed").findings[0]
    assert (new.kind, new.message, new.advice) == (old["kind"], old["message"], old["advice"])
    assert new.cost_sec == pytest.approx(old["cost_sec"] / 2)
