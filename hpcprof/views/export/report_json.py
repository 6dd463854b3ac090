"""The report as strict JSON: what was not observed, or is not finite, is null."""

import dataclasses
import json
import math
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpcprof.views.sections import Source, declared

VERSION = 1


def report_json(source: Source, *, uncut: bool = False) -> str:
    document = {"version": VERSION}
    for about, _ in declared(source):
        for key in about.presents + (about.by_rank if uncut else ()):
            document[key] = plain_data(getattr(source, key))
    return json.dumps(document, allow_nan=False)


def plain_data(value: Any) -> Any:
    """`value` in JSON's own types. A table becomes a list of rows."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, pd.DataFrame):
        columns = [_column(name, value[name]) for name in value.columns]
        return [dict(zip(value.columns, row, strict=True)) for row in zip(*columns, strict=True)]
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value) if isinstance(value, Path) else value


def _column(name: str, values: pd.Series) -> list[Any]:
    if values.dtype.kind in "iub":
        return values.tolist()
    if values.dtype.kind != "f":
        return [plain_data(value) for value in values.tolist()]
    # These are whole numbers, which a table holds as floats so that they can be NaN.
    is_whole = name.endswith(("_bytes", "_cpus", "_per_core")) or name in (
        "exit_status",
        "received",
    )
    kind = int if is_whole else float
    return [kind(value) if math.isfinite(value) else None for value in values.tolist()]
