/* The layout of the regions' ledger. wire/region_ledger.py is the reading side.
 *
 * One thread writes at a time (see ONE_AT_A_TIME in timer.h), so all threads count in one table of
 * call paths. Times are in the ledger's units.
 */
#pragma once

#include "../core/ledger.h"

#define MAX_NAME_BYTES 200
#define MAX_PATHS 4096
#define MAX_DEPTH 64
#define MAX_PHASES 64
#define MAX_THREADS 1024 /* past these two, entries are still counted, but only once they end */
#define MAX_OPEN 4096
#define N_BINS 200 /* four to a doubling */
#define FOLDED_NAME "(other)"

enum { TOP = 0, FOLDED = 1 }; /* paths that always exist */

struct label {
    uint32_t parent;
    uint16_t depth, length;
    char name[MAX_NAME_BYTES];
};

struct totals {
    uint64_t counts; /* open entries included; all else covers finished ones */
    uint64_t time, mpi;
    uint64_t blocked; /* in wait=True entries, outside MPI */
    uint64_t shortest, longest;
    int64_t task_no;
    uint64_t is_wait, memory_counts;
    int64_t memory_bytes, peak_bytes;
};

struct open_row {
    uint32_t path; /* TOP: the row is free */
    uint16_t is_wait, repeats;
    uint64_t thread_id, start, mpi_at_start;
};

struct thread_row {
    uint64_t thread_id;
    uint64_t mpi; /* the probe's counter, at the thread's last enter or exit */
    uint64_t blocked, blocked_since, mpi_at_since;
};

struct phase_totals {
    double time_sec, samples, rate_sum, rated;
};

struct phase_row {
    struct label label;
    uint64_t epochs;
    struct phase_totals totals[2]; /* [epochs % 2] is whole, wherever the process was killed */
};

struct region_ledger {
    struct ledger_header header;
    uint64_t n_paths, n_open, n_threads, n_phases;
    struct thread_row threads[MAX_THREADS + 1]; /* the extra row takes the excess, unread */
    struct open_row open[MAX_OPEN + 1];
    struct phase_row phases[MAX_PHASES + 1]; /* the extra row is the folded one */
    struct totals totals[MAX_PATHS];
    struct label labels[MAX_PATHS];
    uint64_t bins[MAX_PATHS][N_BINS];
};
