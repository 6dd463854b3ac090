import pytest

from hpcprof.analysis.thresholds import DEFAULTS
from hpcprof.errors import HpcprofError
from hpcprof.record.job.config import Config, apply_environment
from hpcprof.record.job.config_file import read_config
from tests.support.jobs import ROOT
from tests.support.matrix import slow


def read(tmp_path, text):
    path = tmp_path / "c.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config(str(path), DEFAULTS)


def test_the_shipped_config_states_the_defaults():
    config = read_config(str(ROOT / "configs" / "hpcprof.yaml"), DEFAULTS)
    assert config._replace(labels={}) == Config()
    assert not read_config(str(ROOT / "configs" / "minimal.yaml"), DEFAULTS).collectors["mpi"]


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "labels:\n", "\ufeffinterval:\r\n"])
def test_an_empty_config_changes_nothing(tmp_path, text):
    assert read(tmp_path, text) == Config()


def test_values_are_taken_as_written(tmp_path):
    name = next(iter(DEFAULTS))
    config = read(tmp_path, f"labels: {{version: 1.10, a.b: no}}\nthresholds: {{{name}: 1e-1}}")
    assert config.labels == {"version": "1.10", "a.b": "no"}
    assert config.thresholds == {name: 0.1}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "quiet: true\nouptut: x",
            "c.yaml:2: ouptut: unknown key; the nearest valid one is output",
        ),
        ("collectors: {gpus: false}", "the nearest valid one is collectors.gpu"),
        ("thresholds: {stragler: 1}", "the nearest valid one is thresholds.stragg"),
        ("interval: soon", "c.yaml:1: interval: must be a number of seconds"),
        ("interval: true", "interval: must be a number"),
        ("interval: [1]", "interval: must be one value, not a list"),
        ("collectors: {mpi: 2}", "collectors.mpi: must be true or false"),
        ("collectors: [mpi]", "collectors: must be `key: value` lines, not a list"),
        ("- a", "the config: must be `key: value` lines"),
        ("quiet: true\nquiet: false", "c.yaml:2: quiet: given twice"),
        ("quiet:\xa0true\ngather: auto", "no-break space"),
        ("a: b: c", "c.yaml:1: not valid YAML"),
        ("labels: &a {x: *a}", "labels.x: must be one value"),
        ("labels: {x: " + "y" * 300 + "}", "at most 256 characters"),
        slow("[" * 5000, "nested too deeply"),
        (b"\xff\x00\x01", "not YAML text"),
        ("#" * 70_000, "at most 64 KiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_config_is_refused_with_the_place_and_the_cause(tmp_path, text, said):
    with pytest.raises(HpcprofError) as refusal:
        read(tmp_path, text)
    assert said in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_variables_set_and_are_checked():
    config = apply_environment(Config(), {"HPCPROF_COLLECT_MPI": "0", "HPCPROF_OUTPUT": ""})
    assert (config.collectors["mpi"], config.output) == (False, None)
    assert Config().collectors["mpi"]
    with pytest.raises(HpcprofError, match="HPCPROF_QUIET: must be true or false"):
        apply_environment(Config(), {"HPCPROF_QUIET": "very"})
