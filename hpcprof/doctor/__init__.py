"""`hpcprof doctor`: a short trial run, and what it shows can be observed here."""
