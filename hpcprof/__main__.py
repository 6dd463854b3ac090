"""`python -m hpcprof`, for torchrun and for machines where HPCToolkit owns the name."""

import os
import sys

# -m puts the working directory and PYTHONPATH first, where a struct.py of the user's would replace
# the library's. PYTHONPATH moves to the end, as Spack and modules install packages there.
if not sys.flags.safe_path and os.path.exists(sys.path[0]) and os.path.samefile(sys.path[0], "."):
    del sys.path[0]
if "PYTHONPATH" in os.environ:
    library = os.path.dirname(os.__file__)
    theirs = sys.path[: sys.path.index(library)] if library in sys.path else []
    sys.path[:] = sys.path[len(theirs) :] + theirs

from hpcprof.commands import main

raise SystemExit(main())
