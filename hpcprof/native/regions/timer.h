/* The timer under Monitor: what its files share. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "layout.h"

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
    char measuremem, wait, hooked, shared, suspends_waits;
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

/* seconds.c */
extern int in_cycles;
void clock_start(void);
void clock_read_pair(uint64_t *cycles, uint64_t *ns);
double clock_seconds(uint64_t units);

/* ledger.c */
extern struct region_ledger *ledger;
extern uint64_t generation; /* moves on when paths are numbered anew; its low 32 bits are 0 */
void ledger_start(void);
int ledger_attach(const char *address);
void ledger_detach(void);
uint32_t path_find(uint32_t parent, const char *name, size_t length);
uint32_t path_carry(const struct region_ledger *old, uint32_t path);
struct phase_row *phase_add(const char *name, size_t length, double time_sec, double samples);

/* threads.c */
struct thread {
    struct thread *next;
    const PyThreadState *state; /* with `state_id`, as addresses recur */
    uint64_t state_id;
    const uint64_t *mpi; /* the probe's counter; only the thread itself may read it */
    uint64_t id, mpi_seen, blocked, blocked_since, mpi_at_since;
    uint32_t row;
    uint32_t n_waits, path; /* the stack sampler reads these two; `path` is the innermost region */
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

/* entries.c */
int entry_open(Timer *timer);
int entry_close(Timer *timer, uint64_t earlier, int counted, uint64_t *elapsed);
uint32_t entry_path_now(void);
void entries_carry(const struct region_ledger *old, uint64_t now);

/* files.c */
extern int n_naming; /* threads that read the ledger's labels without the GIL */
void files_start(void);

/* memory.c */
int memory_start(void);
int64_t memory_rss_bytes(void);
void memory_begin(struct memory_watch *watch);
int64_t memory_end(struct memory_watch *watch);

/* steps.c */
extern PyTypeObject TallyType;

/* trace.c */
extern int is_tracing;
void trace_start(void);
uint64_t trace_enter(uint32_t path, int is_wait, uint64_t now); /* gives the ticket */
void trace_leave(uint64_t ticket, uint32_t path, int is_wait, uint64_t start, uint64_t now);

/* type.c */
extern PyTypeObject TimerType;
int timer_type_ready(void);

#pragma GCC visibility pop

/* Every call from Python goes through this. The GIL already lets in one thread at a time. Without
 * a GIL, a critical section does: like the GIL, it is let go while a thread waits or forks. */
#ifdef Py_GIL_DISABLED
#define ONE_AT_A_TIME(call)                                                                        \
    ({                                                                                             \
        __typeof__(call) result;                                                                   \
        Py_BEGIN_CRITICAL_SECTION(&TimerType);                                                     \
        result = (call);                                                                           \
        Py_END_CRITICAL_SECTION();                                                                 \
        result;                                                                                    \
    })
#else
#define ONE_AT_A_TIME(call) (call)
#endif

PyObject *ring_write(PyObject *module, PyObject *const *args, Py_ssize_t n);

/* Defines NAME_in_turn, for a table of methods. */
#define IN_TURN(name)                                                                              \
    static PyObject *name##_in_turn(PyObject *self, PyObject *argument)                            \
    {                                                                                              \
        return ONE_AT_A_TIME(name(self, argument));                                                \
    }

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
