/* The layout of the MPI ledger. wire/mpi_ledger.py is the reading side.
 *
 * Sites and peers are appended, and each record is written by one thread alone, so counting needs
 * no atomics and the reader touches only the pages in use. Times are in the ledger's units.
 */
#pragma once

#include "../core/ledger.h"

#define MAX_THREADS 1024
#define MAX_MODULES 256
#define MAX_SITES 32768
#define MAX_NAMED_SITES 24576 /* the rest are kept for calls whose site is folded */
#define MAX_PEERS 262144
#define MAX_SPANS 2048 /* a ring */
#define SIZE_BINS 55

enum stage { STAGE_INIT, STAGE_RUNNING, STAGE_FINALIZE, STAGE_DONE, STAGE_ABORTED };
enum { NO_PEER = -1, ANY_PEER = -2, WHOLE_GROUP = -3 };
enum { NO_MODULE = -1, FOLDED_MODULE = -2 };

struct status_record {
    uint64_t stage;
    int64_t world_rank, world_size;
    uint64_t init_at; /* 0: MPI had started before the probe was attached */
    uint64_t running_at, finalize_at, done_at, detached_at, abort_at;
    int64_t abort_code;
    uint64_t n_threads, n_modules, n_sites, n_peers; /* taken; may pass their limits */
    uint64_t paused;                                 /* for hpcprof's own traffic */
    uint64_t n_spans;
    char abi[64], library[256], not_observed[512];
};

struct thread_record {
    uint64_t since; /* the start of the timed call that it is in, or 0 */
    uint64_t site;  /* of its latest call */
    int64_t peer;
    uint64_t wait;                   /* in finished calls, over all threads that had this record */
    uint64_t returned_at;            /* from a call other than a poll */
    uint64_t polling_since, poll_at; /* the first and latest timed polls of a fruitless run */
    uint64_t tid;                    /* 0 once the thread has ended */
    uint64_t wait_offset;            /* added to `wait`, it gives hpcprof_thread_wait() */
    uint64_t group, number;          /* of the latest collective that it has entered */
    uint64_t posted;                 /* a bit for each peer of its pending requests: see `post` */
    uint64_t messages;               /* with its two latest peers: see `count_message` */
    uint64_t reserved[3];
};

struct module_record {
    uint64_t size, mtime_sec; /* to notice a binary that is rebuilt during the job */
    char path[1008];
};

struct site_record {
    uint64_t counts, time, bytes;
    int64_t module;
    uint64_t offset; /* of the return address, as the module's file counts it */
    char call[32];
    uint64_t sizes[SIZE_BINS]; /* by the bit length of the size */
};

struct peer_record {
    uint64_t peer, messages, bytes;
};

/* A call and the gap before it, one of which covers an instant. Times are on CLOCK_MONOTONIC. */
struct span_record {
    uint64_t gap_ns, start_ns, end_ns; /* a run of polls is one call, which began before the gap */
    int64_t to_wall_ns;
    uint64_t group, number, posted;
    uint64_t gap_messages, messages;
    uint64_t meeting; /* or 0 */
    uint32_t site;
    int32_t peer;
};

/* A ledger that only gives notice of something ends after its status. */
struct mpi_ledger {
    struct ledger_header header;
    struct status_record status;
    struct thread_record threads[MAX_THREADS];
    struct module_record modules[MAX_MODULES];
    struct site_record sites[MAX_SITES];
    struct peer_record peers[MAX_PEERS];
    struct span_record spans[MAX_SPANS];
};

_Static_assert(offsetof(struct mpi_ledger, threads) == 1024, "see wire/mpi_ledger.py");
_Static_assert(sizeof(struct thread_record) == 128, "see wire/mpi_ledger.py");
_Static_assert(sizeof(struct site_record) == 512, "see wire/mpi_ledger.py");
