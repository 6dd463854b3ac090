"""Uses hpcprof, and then prints which of the modules named in its arguments are its own."""

import os
import sys

import hpcprof

with hpcprof.Session(os.environ["SESSION"]), hpcprof.region("work"):
    hpcprof.log("loss", 1.0)
print([name for name in sys.argv[1:] if hasattr(__import__(name), "MINE")])
print({name: value for name, value in os.environ.items() if name.startswith("PYTHON")})
