/* What the file probe offers to the other C parts. They find it by name, as it may be absent. */
#pragma once

#include "base.h"

/* hpcprof_files_regions: `now` gives a key for the calling thread's innermost region, or 0. `name`
 * writes a key's call path and gives its length. Both must be safe in a signal handler. */
typedef void files_regions(uint64_t (*now)(void), size_t (*name)(uint64_t, char *, size_t));

/* hpcprof_files_mpi_io: make an MPI-IO call through `run`, and count it for its file. A call that
 * takes a file's name has a `path`. `handle` points at the MPI_File that it takes or gives. */
typedef int files_mpi_io(int (*run)(void *), void *context, const char *path, const word *handle);

/* hpcprof_files_mpi_busy: MPI_Init or MPI_Finalize begins, or ends. Their files are one group. */
typedef void files_mpi_busy(int is_busy);
