# hpcprof's own settings, at their defaults but for the labels: hpcprof run -c configs/hpcprof.yaml
# Flags beat HPCPROF_* variables, which beat this file. See docs/configuration.md.
output:                   # hpcprof-runs/<program>-<launch>
interval:                 # seconds a tick; from 1 at first to 60, as the run grows
gather: auto              # or journal, never to use the program's MPI
quiet: false
abort_on_exception: true  # end an MPI job that one rank's exception would leave hanging
trace: false              # or true, or "60:65": record every call in those seconds
trace_mib: 64             # the cap on each rank's trace

labels:                   # these four feed `hpcprof aggregate`; others are kept too
  hardware: cpu
  version: "1.0"
  backend: mpi
  model: mlp

collectors:
  resources: true
  regions: true
  mpi: true
  files: true
  stacks: true
  threads: true
  native: true
  timer_signal: false     # sample by a signal where the kernel refuses; see docs/sampling.md
  pytorch: true           # steps, samples, loaders and collectives; see docs/pytorch.md
  waits: true             # who made whom wait, and the timeline; see docs/waiting.md
  gpu: true
  stderr: true            # its last lines, when a rank ends badly
  cprofile: false

thresholds:               # by name, from docs/findings.md
