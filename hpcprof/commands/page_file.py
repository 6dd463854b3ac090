"""The file of `--html`, which `report` and `compare` both take."""

import sys
from pathlib import Path

from hpcprof.errors import HpcprofError
from hpcprof.text import printable


def check_page_path(path: Path) -> None:
    """If FILE is forgotten, `--html` takes the run's path for it. That must not be overwritten."""
    if path.is_dir():
        raise HpcprofError(f"{path}: is a directory; name the page, as in --html report.html")
    if not path.parent.is_dir():
        raise HpcprofError(f"{path.parent}: no such directory; make it, or put the page elsewhere")
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as file:
            if not b"<!DOCTYPE html>".startswith(file.read(15)):
                raise HpcprofError(f"{path}: exists and is not a page; name another file")


def write_page(path: Path, html: str) -> None:
    path.write_text(html, encoding="utf-8")
    print(f"hpcprof: wrote {printable(str(path))}", file=sys.stderr)
