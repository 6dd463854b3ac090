"""Settings for the whole suite. The helpers are plain functions in tests/support/."""

import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.slurm import cluster

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,  # a loaded machine is no failure
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A suite that is itself run under hpcprof, or from a configured shell, must not notice.
for _name in [name for name in os.environ if name.startswith("HPCPROF_")]:
    del os.environ[_name]

# nohup and a script's `&` ignore these, and every job that a test starts would inherit that.
for _signal in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(_signal) == signal.SIG_IGN:
        _interrupts = _signal == signal.SIGINT
        signal.signal(_signal, signal.default_int_handler if _interrupts else signal.SIG_DFL)


def pytest_collection_finish():
    gc.freeze()  # else each full collection walks all of pandas, numba and the test modules


@pytest.fixture(scope="session")
def slurm():
    """The two-node cluster. `launcher="srun"` uses the same one, without this fixture."""
    return cluster()


def _fail_skip_in_ci(report):
    """CI installs everything, so a skip there means a test that silently stopped running."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))
