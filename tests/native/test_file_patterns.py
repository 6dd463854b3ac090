"""Many files fold into a few rows, and their totals stay exact."""

import json
import os

import pytest

from hpcprof.commands import main
from tests.support.compilers import compile_program
from tests.support.files import COUNTED, profiled
from tests.support.jobs import PYTHON, run_job


def read_data_set(tmp_path, n_files, made):
    binary, directory = (
        compile_program("files/data_set.c", tmp_path, None),
        tmp_path / f"n{n_files}",
    )
    directory.mkdir()
    run_job([binary, made, "make"], cwd=directory, check=True)
    _, run, rows = profiled([binary, n_files], directory)
    images = rows[rows.index.str.endswith(".jpg")]
    assert list(images[["files", *COUNTED]].sum()) == [n_files] * 3 + [0, 100 * n_files, 0]
    assert images["opens"].idxmax() == "train/*/*.jpg"
    # Files of another kind keep their own rows, however late they come.
    assert list(rows["bytes_written"][["model.bin", "train/n0000/log.txt"]]) == [4096, 5]
    assert len(run.files) <= len(run.records.table("files")) + 1 < 200
    assert run.file_sizes["reads"].sum() == run.files["reads"].sum()
    return run


def test_a_data_set_is_one_pattern(tmp_path):
    read_data_set(tmp_path, 8000, 8000)


@pytest.mark.slow
def test_200000_files_take_the_rows_of_20000_and_are_a_finding(tmp_path):
    few, many = (read_data_set(tmp_path, count, count) for count in (20_000, 200_000))
    assert len(many.records.table("files")) == len(few.records.table("files"))
    (found,) = [finding for finding in many.findings if finding.kind == "small-files"]
    assert f"200,000 small files in {tmp_path}/n200000/train," in found.message


@pytest.mark.slow
def test_files_that_are_not_alike_fold_into_their_tree(tmp_path):
    script = """if True:
        import os
        for i in range(1500):
            os.makedirs(f"tree/{i % 7}", exist_ok=True)
            with open(f"tree/{i % 7}/a.x{i}", "w") as file:
                file.write("abc")
        for _ in range(6):
            os.makedirs("d" * 200)
            os.chdir("d" * 200)
        open("deep", "w").write("12345")
        open("../" * 6 + "late.txt", "w").write("12")
    """
    _, run, rows = profiled([PYTHON, "-Sc", script], tmp_path / "job")
    tree = rows[rows.index.str.startswith("tree")]
    assert list(tree[["files", "bytes_written"]].sum()) == [1500, 4500]
    assert rows.loc["tree/**", "files"] > 1000 and len(run.files) < 50
    assert rows["bytes_written"].sum() == 4507


@pytest.mark.slow
def test_any_bytes_in_a_name_stay_text_in_every_view(tmp_path, capsys):
    names = [b"\xff\xfe.dat", b"\x1b[31m\n<script>alert(1)<\\script>", "=cmd() é".encode()]
    script = 'for name; do echo data > "$name"; done'
    _, run, rows = profiled(["sh", "-c", script, "sh", *map(os.fsdecode, names)], tmp_path / "job")
    assert set(rows.index) == {"\\xff\\xfe.dat", names[1].decode(), "=cmd() é"}
    directory = str(run.directory)
    main(["report", directory, "--all"])
    text = capsys.readouterr().out
    assert "\x1b[31m" not in text and "\\x1b[31m\\n" in text and "\\xff\\xfe.dat" in text
    main(["report", directory, "--json"])
    paths = [row["path"] for row in json.loads(capsys.readouterr().out)["file_summary"]]
    assert f"{tmp_path}/job/=cmd() é" in paths
    main(["report", directory, "--html", str(tmp_path / "page.html")])
    page = (tmp_path / "page.html").read_text()
    assert "<script>alert(1)" not in page and "&lt;script&gt;alert(1)" in page
    main(["export", directory, "-o", str(tmp_path / "csv")])
    assert "\x1b" not in (tmp_path / "csv/files.csv").read_text()
