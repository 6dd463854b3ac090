# The least that hpcprof can do: nothing is preloaded or sampled in the program, and its MPI is
# left alone. CPU, memory, I/O, regions, phases and the ending are still recorded.
gather: journal
interval: 60
abort_on_exception: false
collectors:
  mpi: false
  files: false
  stacks: false
  native: false
  pytorch: false
  waits: false
  gpu: false
