"""A run's settings. Flags beat `HPCPROF_*` variables, which beat the YAML file."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hpcprof.errors import HpcprofError
from hpcprof.record import collectors

# By setting, whether it is on by default. "resources" is the recorder's own look at the processes.
COLLECTORS = {"resources": True} | {c.setting: c.is_on for c in collectors.COLLECTORS if c.setting}
COLLECTORS["timer_signal"] = False  # how "native" takes its samples, where the kernel will not
MIN_INTERVAL_SEC, MAX_INTERVAL_SEC = 0.05, 3600
MAX_LABELS, MAX_LABEL_LENGTH = 64, 256
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


class Config(NamedTuple):
    output: str | None = None
    interval: float | None = None
    gather: str = "auto"
    quiet: bool = False
    abort_on_exception: bool = True
    labels: Mapping[str, str] = {}
    collectors: Mapping[str, bool] = COLLECTORS
    thresholds: Mapping[str, float] = {}
    trace: str | None = None  # "FROM:TO"
    trace_mib: float = 64

    def with_setting(self, key: str, text: str) -> "Config":
        """A copy with `interval`, say, or `labels.model` set. ValueError says what it should be."""
        group, _, name = key.partition(".")
        if group not in GROUPS:
            return self._replace(**{key: SETTINGS[key](text)})
        members = {**getattr(self, group), name: GROUPS[group](text)}
        if group == "labels" and (len(members) > MAX_LABELS or len(name) > MAX_LABEL_LENGTH):
            raise ValueError(f"one of at most {MAX_LABELS} labels, with a short name")
        changes: dict[str, Any] = {group: members}
        return self._replace(**changes)


def _number(text: str, low: float, high: float, expected: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not low <= value <= high:
        raise ValueError(expected)
    return value


def _interval(text: str) -> float:
    expected = f"a number of seconds from {MIN_INTERVAL_SEC} to {MAX_INTERVAL_SEC}"
    return _number(text, MIN_INTERVAL_SEC, MAX_INTERVAL_SEC, expected)


def _threshold(text: str) -> float:
    return _number(text, 0, 1e300, "a number that is not negative")


def _switch(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("true or false")
    return _TRUTH[text.lower()]


def _gather(text: str) -> str:
    if text.lower() not in ("auto", "journal"):
        raise ValueError("auto or journal")
    return text.lower()


def span_of(text: str) -> tuple[float, float]:
    """The seconds in "FROM:TO". Either may be left out."""
    expected = "FROM:TO in seconds from the start, with FROM below TO, such as 60:65 or 60:"
    first, colon, last = text.partition(":")
    from_sec = _number(first or "0", 0, 1e9, expected)
    to_sec = _number(last or "inf", 0, math.inf, expected)
    if not colon or from_sec >= to_sec:
        raise ValueError(expected)
    return from_sec, to_sec


def _trace(text: str) -> str | None:
    if text.lower() in _TRUTH:
        return ":" if _TRUTH[text.lower()] else None
    span_of(text)
    return text


def _trace_mib(text: str) -> float:
    return _number(text, 0.1, 16384, "a number of MiB from 0.1 to 16384")


def _path(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError("the path of a directory")
    return text


def _label(text: str) -> str:
    if len(text) > MAX_LABEL_LENGTH:
        raise ValueError(f"a text of at most {MAX_LABEL_LENGTH} characters")
    return text


SETTINGS: dict[str, Callable[[str], Any]] = {
    "output": _path,
    "interval": _interval,
    "gather": _gather,
    "quiet": _switch,
    "abort_on_exception": _switch,
    "trace": _trace,
    "trace_mib": _trace_mib,
}
GROUPS: dict[str, Callable[[str], Any]] = {
    "labels": _label,
    "collectors": _switch,
    "thresholds": _threshold,
}


def apply(config: Config, source: str, key: str, text: str) -> Config:
    """`Config.with_setting`, with an error that names where the value came from."""
    try:
        return config.with_setting(key, text)
    except ValueError as error:
        shown = text if len(text) <= 40 else text[:40] + "..."
        raise HpcprofError(f"{source}: must be {error}, not {shown!r}") from None


def apply_label(config: Config, source: str, pair: str) -> Config:
    name, equals, value = pair.partition("=")
    if not name or not equals:
        raise HpcprofError(f"{source}: must be KEY=VALUE, such as model=resnet, not {pair!r}")
    return apply(config, source, f"labels.{name}", value)


def apply_environment(config: Config, environ: Mapping[str, str]) -> Config:
    keys = {f"HPCPROF_{key.upper()}": key for key in SETTINGS}
    keys |= {f"HPCPROF_COLLECT_{name.upper()}": f"collectors.{name}" for name in COLLECTORS}
    for variable, key in keys.items():
        if text := environ.get(variable):
            config = apply(config, variable, key, text)
    for pair in filter(None, environ.get("HPCPROF_LABELS", "").split(",")):
        config = apply_label(config, "HPCPROF_LABELS", pair)
    return config
