/* Each thread's waiting: in MPI, as the probe counts it, and in wait=True regions. */
#include "timer.h"

#include <dlfcn.h>

static uint64_t *(*probe_counter)(void);
static const uint64_t no_probe;
static struct thread *threads; /* never freed: a new thread takes over an ended one's */
static uint32_t n_threads;
static struct thread nobody;
struct thread *last_thread = &nobody;
static __thread struct thread *own;
static pthread_key_t ending;

/* Runs as a thread ends, without the GIL. */
static void release(void *thread)
{
    own = NULL;
    PUBLISH(((struct thread *)thread)->taken, 0);
}

static void renumber_in_child(void)
{
    last_thread = &nobody;
    if (own)
        own->mpi = NULL;
}

int threads_start(void)
{
    threads_find_probe();
    return pthread_key_create(&ending, release) || pthread_atfork(NULL, NULL, renumber_in_child);
}

int threads_find_probe(void)
{
    probe_counter = (uint64_t * (*)(void)) dlsym(RTLD_DEFAULT, "hpcprof_thread_wait");
    for (struct thread *thread = threads; thread; thread = thread->next)
        thread->mpi = NULL;
    last_thread = &nobody;
    return probe_counter != NULL;
}

static void show(struct thread *thread)
{
    struct thread_row *row = &ledger->threads[thread->row];
    row->thread_id = thread->id;
    row->mpi = thread->mpi_seen;
    row->mpi_at_since = thread->mpi_at_since;
    PUBLISH(row->blocked_since, thread->n_waits ? thread->blocked_since : 0);
    if (thread->row < MAX_THREADS && thread->row >= ledger->n_threads)
        PUBLISH(ledger->n_threads, thread->row + 1);
}

static struct thread *claim(void)
{
    struct thread *thread = threads;
    while (thread && (LOAD(thread->taken) || thread->n_waits))
        thread = thread->next;
    if (!thread) {
        if (!(thread = calloc(1, sizeof *thread)))
            return NULL;
        thread->row = n_threads < MAX_THREADS ? n_threads++ : MAX_THREADS;
        thread->next = threads;
        threads = thread;
    }
    thread->taken = 1;
    thread->mpi = NULL;
    thread->blocked = 0;
    pthread_setspecific(ending, thread);
    return thread;
}

struct thread *thread_switch(const PyThreadState *state)
{
    if (!own && !(own = claim()))
        return (struct thread *)PyErr_NoMemory();
    if (!own->mpi) {
        const uint64_t *counter = probe_counter ? probe_counter() : NULL;
        own->mpi = counter ? counter : &no_probe;
        own->mpi_seen = *own->mpi;
        own->id = (uint64_t)syscall(SYS_gettid);
        show(own);
    }
    own->state = state;
    own->state_id = state->id;
    return last_thread = own;
}

static uint64_t blocked_until(const struct thread *thread, uint64_t now)
{
    return since(since(thread->mpi_at_since, thread->mpi_seen), since(thread->blocked_since, now));
}

/* Waits that nest or overlap count once: from the first one's start to the last one's end. */
void thread_block(struct thread *thread, uint64_t now)
{
    if (thread->n_waits++)
        return;
    thread->blocked_since = now;
    thread->mpi_at_since = thread->mpi_seen;
    show(thread);
}

void thread_unblock(struct thread *thread, uint64_t now)
{
    if (--thread->n_waits)
        return;
    struct thread_row *row = &ledger->threads[thread->row];
    uint64_t blocked = blocked_until(thread, now);
    thread->blocked += blocked;
    row->blocked_since = 0;
    PUBLISH(row->blocked, row->blocked + blocked);
}

uint64_t thread_waited(struct thread *thread)
{
    uint64_t open = thread->n_waits ? blocked_until(thread, clock_now(in_cycles)) : 0;
    return thread->mpi_seen + thread->blocked + open;
}

/* Into a new ledger, where a wait in progress starts now. */
void threads_carry(uint64_t now)
{
    if (own && own->mpi)
        own->mpi_seen = *own->mpi;
    for (struct thread *thread = threads; thread; thread = thread->next) {
        if (thread->n_waits)
            thread->blocked += blocked_until(thread, now);
        thread->blocked_since = now;
        thread->mpi_at_since = thread->mpi_seen;
        show(thread);
    }
}
