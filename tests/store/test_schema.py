from pathlib import Path

from hpcprof.store.schema import NAMES, TABLES


def test_the_manual_gives_every_table_with_its_number_and_columns():
    lines = (Path(__file__).parents[2] / "docs" / "formats.md").read_text().splitlines()
    marks = {int: "", float: ":f", str: ":t"}
    for number, name in NAMES.items():
        row = TABLES[name]
        (line,) = [line for line in lines if line.startswith(f"| {number} | `{name}` |")]
        columns = " ".join(column + marks[kind] for column, kind in row.__annotations__.items())
        assert line.endswith(f"| `{columns}` |")
