"""Reading a YAML config, and refusing a wrong one with the line, the key and the nearest name.

Values are taken as written, so that the label `version: 1.10` does not become 1.1.
"""

import difflib
from collections.abc import Collection, Iterator

import yaml

from hpcprof.errors import HpcprofError
from hpcprof.record.job.config import COLLECTORS, GROUPS, SETTINGS, Config, apply

MAX_BYTES = 64 << 10


def read_config(path: str, threshold_names: Collection[str] | None = None) -> Config:
    """The settings in a YAML file. Thresholds are checked against the names, if given."""
    config = Config()
    members = {"labels": None, "collectors": COLLECTORS, "thresholds": threshold_names}
    for key, node in _entries(path, "", _parse(path), [*SETTINGS, *GROUPS]):
        values = _entries(path, f"{key}.", node, members[key]) if key in GROUPS else [(key, node)]
        for name, value in values:
            where = f"{_place(path, value)}: {name}"
            if not isinstance(value, yaml.ScalarNode):
                raise HpcprofError(f"{where}: must be one value, not a {_kind(value)}")
            if not _is_empty(value):
                config = apply(config, where, name, value.value)
    return config


def _parse(path: str) -> yaml.Node | None:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise HpcprofError(f"{path}: cannot read the config: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise HpcprofError(f"{path}: a config is at most {MAX_BYTES >> 10} KiB; check the path")
    try:
        root: yaml.Node | None = yaml.compose(data, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        pasted = "\N{NO-BREAK SPACE}".encode() in data
        hint = "; the file holds a no-break space, so retype its spaces" if pasted else ""
        raise HpcprofError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise HpcprofError(f"{path}: not YAML text; save it as UTF-8") from None
    except RecursionError:
        raise HpcprofError(f"{path}: nested too deeply; a config has two levels") from None
    return root


def _entries(
    path: str, prefix: str, node: yaml.Node | None, names: Collection[str] | None
) -> Iterator[tuple[str, yaml.Node]]:
    if node is None or _is_empty(node):
        return
    if not isinstance(node, yaml.MappingNode):
        subject = prefix.rstrip(".") or "the config"
        raise HpcprofError(
            f"{_place(path, node)}: {subject}: must be `key: value` lines, not a {_kind(node)}"
        )
    seen = set()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or not key.value:
            raise HpcprofError(f"{_place(path, key)}: a key must be a plain name")
        where = f"{_place(path, key)}: {prefix}{key.value[:60]}"
        if names is not None and key.value not in names:
            nearest = difflib.get_close_matches(key.value[:60].lower(), names, n=1, cutoff=0)[0]
            raise HpcprofError(f"{where}: unknown key; the nearest valid one is {prefix}{nearest}")
        if key.value in seen:
            raise HpcprofError(f"{where}: given twice; keep one")
        seen.add(key.value)
        yield prefix + key.value, value


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag == "tag:yaml.org,2002:null"


def _kind(node: yaml.Node) -> str:
    kinds: dict[type, str] = {yaml.MappingNode: "mapping", yaml.SequenceNode: "list"}
    return kinds.get(type(node), "single value")


def _place(path: str, node: yaml.Node) -> str:
    return f"{path}:{node.start_mark.line + 1}"
