"""What runs inside the program: Monitors, phases, loggers, the Session and the gather."""

import os

# Any Python below `hpcprof run` that measures something joins the run, as the same rank.
if os.environ.get("HPCPROF_RECORDER_SETTINGS"):
    from hpcprof.isolation import StandardLibraryFirst

    with StandardLibraryFirst():
        from hpcprof.measure.startup import join_run

        join_run()
