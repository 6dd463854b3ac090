/* The timer under Monitor: its ledger's layout, and what its files share.
 *
 * The GIL orders every write, so all threads count in one table of call paths, without locks or
 * atomics. wire/region_ledger.py is the reading side.
 */
#ifndef HPCPROF_TIMER_H
#define HPCPROF_TIMER_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "ledger.h"

#define MAX_NAME_BYTES 200
#define MAX_PATHS 4096
#define MAX_DEPTH 64
#define MAX_PHASES 64
#define MAX_THREADS 1024 /* past these two, entries are still counted, but only once they end */
#define MAX_OPEN 4096
#define N_BINS 200 /* four to a doubling */
#define FOLDED_NAME "(other)"

enum { TOP = 0, FOLDED = 1 }; /* paths that always exist */

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
/* The recorder sees everything written before this, if it sees this. */
#define PUBLISH(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELEASE)

/* ---- The ledger. Times are in its own units. ---- */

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

/* ---- The program's own side. ---- */

/* A time that turns into seconds when it is read, so that a second reading gives the same. */
struct span {
    double sec;
    uint64_t units;
};

typedef struct {
    PyObject_HEAD
    PyObject *bound[2]; /* __enter__ and __exit__ */
    PyObject *name;     /* bytes, as in the ledger */
    PyObject *exc;
    uint64_t place;     /* the generation and the parent that `path` was found for */
    uint32_t path, n_open;
    char measuremem, wait, hooked, shared;
    long long task_no, counts, memory_counts, memory_bytes, peak_bytes;
    uint64_t last_start;
    struct span duration, dt;
} Timer;

/* One entry's use of memory, in bytes. */
struct memory_watch {
    struct memory_watch *next;
    int64_t start, highest, process_peak;
};

#pragma GCC visibility push(hidden)

/* timer_clock.c */
extern int in_cycles;
void clock_start(void);
void clock_read_pair(uint64_t *cycles, uint64_t *ns);
double clock_seconds(uint64_t units);

/* timer_ledger.c */
extern struct region_ledger *ledger;
extern uint64_t generation; /* moves on when paths are numbered anew; its low 32 bits are 0 */
void ledger_start(void);
int ledger_attach(const char *address);
void ledger_detach(void);
uint32_t path_find(uint32_t parent, const char *name, size_t length);
uint32_t path_carry(const struct region_ledger *old, uint32_t path);
struct phase_row *phase_add(const char *name, size_t length, double time_sec, double samples);

/* timer_threads.c */
struct thread {
    struct thread *next;
    const PyThreadState *state; /* with `state_id`, as addresses recur */
    uint64_t state_id;
    const uint64_t *mpi; /* the probe's counter; only the thread itself may read it */
    uint64_t id, mpi_seen, blocked, blocked_since, mpi_at_since;
    uint32_t row, n_waits;
    int taken;
};
extern struct thread *last_thread; /* spares most entries a look-up of thread-local storage */
int threads_start(void);
int threads_find_probe(void);
struct thread *thread_switch(const PyThreadState *state);
void thread_block(struct thread *thread, uint64_t now);
void thread_unblock(struct thread *thread, uint64_t now);
uint64_t thread_waited(struct thread *thread);
void threads_carry(uint64_t now);

/* timer_entries.c */
int entry_open(Timer *timer);
int entry_close(Timer *timer, uint64_t earlier, int counted, uint64_t *elapsed);
void entries_carry(const struct region_ledger *old, uint64_t now);

/* timer_memory.c */
int memory_start(void);
int64_t memory_rss_bytes(void);
void memory_begin(struct memory_watch *watch);
int64_t memory_end(struct memory_watch *watch);

/* timer_type.c */
extern PyTypeObject TimerType;
int timer_type_ready(void);

#pragma GCC visibility pop

/* The calling thread, with `mpi_seen` brought up to date. NULL with an exception. */
static inline struct thread *thread_current(const PyThreadState *state)
{
    struct thread *thread = last_thread;
    if (unlikely(thread->state != state || thread->state_id != state->id) &&
        !(thread = thread_switch(state)))
        return NULL;
    ledger->threads[thread->row].mpi = thread->mpi_seen = *thread->mpi;
    return thread;
}

/* Of two readings of a counter. Cores' clocks may differ by a few cycles. */
static inline uint64_t since(uint64_t earlier, uint64_t later)
{
    return later > earlier ? later - earlier : 0;
}

#endif
