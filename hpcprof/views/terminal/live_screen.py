"""A terminal taken over for a view that redraws itself, and given back as it was."""

import contextlib
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hpcprof.views.terminal import Line, encodable

_WIDEST = 120
_NARROWEST = 40
_RESIZE_SEC = 0.25

View = Callable[[int, int | None], list[Line]]  # from a width and a height


class LiveScreen:
    def __init__(self) -> None:
        self.console = Console()
        self._live = Live(console=self.console, screen=True, auto_refresh=False)
        self._keys: int | None = None

    @contextlib.contextmanager
    def taken_over(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
            if _in_foreground():
                self._keys = sys.stdin.fileno()
                settings = termios.tcgetattr(self._keys)
                stack.callback(termios.tcsetattr, self._keys, termios.TCSAFLUSH, settings)
                tty.setcbreak(self._keys)
            stack.enter_context(self._live)
            yield

    def draw(self, view: View) -> None:
        self._live.update(self._text(view, self.console.height), refresh=True)

    def print(self, view: View) -> None:
        """Uncut, and to stay in the scrollback."""
        self.console.print(self._text(view, None))

    def pause(self, seconds: float) -> bool:
        """Wait, but not past a key or a new size. False if the key was q."""
        size, deadline = self.console.size, time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and self.console.size == size:
            keys = [] if self._keys is None else [self._keys]
            if select.select(keys, [], [], min(left, _RESIZE_SEC))[0]:
                typed = os.read(keys[0], 64)
                return bool(typed) and b"q" not in typed.lower()
        return True

    def _text(self, view: View, height: int | None) -> Text:
        lines = encodable(view(min(max(self.console.width, _NARROWEST), _WIDEST), height))
        return Text("\n", no_wrap=True, overflow="crop").join(Text.assemble(*ln) for ln in lines)


def _in_foreground() -> bool:
    """A background process that sets the terminal's mode is stopped for it."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (OSError, ValueError, AttributeError):
        return False
