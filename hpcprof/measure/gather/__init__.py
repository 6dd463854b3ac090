"""The gather, which carries batches to rank 0 through the program's mpi4py."""
