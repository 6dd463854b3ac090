"""`hpcprof run --cprofile`: a pstats file per rank, and its top functions for the report."""

import cProfile
import marshal
import os

from hpcprof.measure.runtime import channel, link
from hpcprof.wire.records import ProfiledFunction

TOP = 50  # by cumulative time, and as many by own time
_OWN_DIRECTORY = __file__.rsplit("/", 3)[0] + "/"

Place = tuple[str, int, str]  # file, line, function

_profile: cProfile.Profile | None = None


def start() -> None:
    """Profile the calling thread until stop()."""
    global _profile
    if _profile is None and link.joined():
        profile = cProfile.Profile()
        profile.enable()
        _profile = profile


def stop() -> None:
    global _profile
    profile, _profile = _profile, None
    if profile is None:
        return
    profile.create_stats()
    directory = link.settings.directory
    if directory is None:  # a forked child
        return
    rows = [
        (_where(place), counts, self_sec, time_sec)
        for place, (_, counts, self_sec, time_sec, _) in profile.stats.items()
        if not place[0].startswith(_OWN_DIRECTORY)
    ]
    top = {row for i in (2, 3) for row in sorted(rows, key=lambda row: row[i])[-TOP:]}
    for row in sorted(top):
        channel.send(ProfiledFunction(*row))
    path = os.path.join(directory, f"cprofile_{link.settings.rank}.pstats")
    with open(f"{path}.tmp", "wb") as file:
        marshal.dump(profile.stats, file)
    os.replace(f"{path}.tmp", path)


def _where(place: Place) -> str:
    """As pstats prints it. Importing that module would take longer than all else here."""
    file, line, function = place
    if (file, line) != ("~", 0):
        return f"{file}:{line}({function})"
    return f"{{{function[1:-1]}}}" if function[:1] + function[-1:] == "<>" else function
