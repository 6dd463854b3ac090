/* The layout of the file ledger. wire/file_ledger.py is the reading side.
 *
 * A rank has one, which its recorder makes and all its processes map. So a script that starts
 * thousands of programs costs the recorder no more than one program does. Nothing takes a lock:
 * counts are atomic, and records are appended. Times are in the ledger's units.
 */
#pragma once

#include "../core/ledger.h"

#define LEDGER_VARIABLE "HPCPROF_FILES" /* "INODE:TOKEN:PATH", where PATH opens the ledger */

#define MAX_NAMES 8192
#define MAX_TEXT_BYTES (1 << 20)
#define MAX_THREADS 512
#define MAX_CELLS 2048
#define MAX_STARTS 64
#define MAX_SPANS 1024 /* a ring */
#define FEW_SEEN 4096
#define MANY_SEEN (1 << 19)
#define SIZE_BINS 9 /* none, from 1 byte, from 64, and on by factors of 8 */

/* The names that always exist. */
enum { UNKNOWN, NOT_A_FILE, IMPORTS, LIBRARIES, MPI_OWN, SYSTEM, ROOT, FIRST_FREE_NAME };

/* What a name stands for. The examples are for /data/train/cat/img7.jpg, with ? for a star. */
enum form {
    FORM_NONE,
    FORM_FILE,     /* that file */
    FORM_NUMBERED, /* /data/train/cat/img?.jpg */
    FORM_ALIKE,    /* /data/train/cat/?.jpg; the next three forms add a ? for a directory each */
    FORM_TREE = FORM_ALIKE + 4, /* /data/train/??: anything below a directory */
    FORM_REGION,                /* no file, but a call path of regions */
};

enum operation { OP_READ, OP_WRITE, OP_SYNC, OP_META, OP_MPI, N_TIMED, OP_OPEN = N_TIMED };

struct name {
    uint64_t key;
    uint32_t text;   /* where the path of the file that it was made for starts */
    uint16_t length; /* of that path; for a tree, of the directory */
    uint16_t parent; /* the next wider name, or 0 */
    uint32_t rows;   /* how many were made under it */
    uint8_t is_full; /* a tree under which no more are made */
    uint8_t form;    /* written last */
    uint8_t has_file, unused; /* something that was opened under this name was not a pipe */
};

/* The reads of a file, or its writes. */
struct transfers {
    uint64_t bytes;
    uint64_t time[2]; /* [1] on a program's main thread, [0] on others and in forks */
    uint64_t sizes[SIZE_BINS];
};

struct totals {
    /* The first thread to read or write is the owner. It counts in [1], which it has to itself, and
     * so needs no atomics: they would cost as much as the clock. The others count in [0]. */
    uint64_t owner;
    struct transfers transfers[2][2];
    uint64_t time[N_TIMED - OP_SYNC][2]; /* of the other operations */
    uint64_t files, opens, failed_opens, syncs, seeks, others, mapped_bytes;
    uint64_t mpi_calls, mpi_time; /* the time includes the file calls that MPI made meanwhile */
};

/* The call that a thread is in. A new thread may take the slot of any that is in none. */
struct slot {
    uint64_t since; /* 0: in none */
    uint64_t who;   /* pid << 32 | tid */
    uint64_t frame; /* of the call's `struct timing`, by which a longjmp out of it is noticed */
    uint64_t path;  /* where the call's path is in its memory, if the file is not yet known */
    int32_t fd;     /* of the file, or of the directory that the path starts from, or -1 */
    uint16_t file;
    uint8_t operation, is_main;
    uint64_t other_bytes[2]; /* through sockets, pipes and devices, by all who had the slot */
    uint64_t time;           /* of the thread's finished calls */
};

/* The time that one file took in one region. */
struct cell {
    uint64_t key; /* region << 16 | file */
    uint64_t time;
};

/* When a process called exec. Until the probe starts in the new program, it loads libraries. */
struct start {
    uint32_t pid, program; /* a hash of its file's name, or 0 for any */
    uint64_t waited_ns;    /* see loading.c */
};

/* A main thread's call that may cover one of the ranks' common instants. On CLOCK_MONOTONIC. */
struct file_span {
    uint64_t start_ns, end_ns, file;
};

struct file_ledger {
    struct ledger_header header;
    uint64_t token;
    uint64_t n_programs, n_refused;           /* that count here, and that cannot */
    uint64_t n_names, n_text_bytes, n_slots;  /* taken; may pass their limits */
    uint64_t n_cells, n_seen;
    uint64_t library_wait_ns, unused[7];      /* see loading.c */
    struct start starts[MAX_STARTS];
    struct slot slots[MAX_THREADS];
    struct cell cells[MAX_CELLS];
    struct name names[MAX_NAMES];
    struct totals totals[MAX_NAMES];
    char text[MAX_TEXT_BYTES];
    /* The rest is the probe's own. */
    uint16_t index[2 * MAX_NAMES];
    uint32_t few_seen[FEW_SEEN], many_seen[MANY_SEEN];
    /* But for these. */
    uint64_t n_spans;
    struct file_span spans[MAX_SPANS];
};

_Static_assert(offsetof(struct file_ledger, starts) == 192, "see wire/file_ledger.py");
_Static_assert(sizeof(struct name) == 24, "see wire/file_ledger.py");
_Static_assert(sizeof(struct totals) == 512, "see wire/file_ledger.py");
_Static_assert(sizeof(struct slot) == 64, "see wire/file_ledger.py");
