"""The `hpcprof` command, with journals that move on to a new segment every few ticks."""

import sys

from hpcprof.commands import main
from hpcprof.store import journal

journal.SEGMENT_BYTES, journal.SEGMENT_CHECKPOINTS = 1, 0.25
sys.exit(main())
