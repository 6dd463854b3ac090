"""`hpcprof run`: starting the program, passing signals on to it, and ending as it did."""
