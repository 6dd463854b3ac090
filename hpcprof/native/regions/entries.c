/* Entering and leaving a region.
 *
 * A stack per thread would nest generators and asyncio tasks that merely take turns. So an entry
 * belongs to the generator or coroutine that made it, or else to its thread, and encloses others
 * only while that owner runs. CPython chains exactly those owners, from `tstate->exc_info`.
 */
#include "timer.h"

#define BUCKET_BITS 10
#define MOST_PLAIN_FRAMES 4 /* between a generator and an __enter__ that is called for it */

struct entry {
    struct entry *next; /* in its bucket, newest first; or among the free ones */
    const void *owner;  /* compared, never followed */
    Timer *timer;       /* NULL: free */
    struct thread *thread;
    uint64_t thread_id, start;
    uint64_t shown_start, mpi_at_start; /* later than `start` if a session began in between */
    uint32_t path, parent, row;
    uint32_t suspended; /* the wait=True entries around it, which do not count while it is open */
    char is_wait, measures;
    char reenters, repeats; /* an enclosing entry already counts the time: its Timer's, its path's */
    struct memory_watch memory;
    struct entry *made_before;
    uint64_t ticket; /* under --trace */
};

static struct entry *buckets[1 << BUCKET_BITS], *last_made;
static struct entry *free_entries, *free_without_row; /* the second are the last resort */
static uint32_t n_rows;

static inline struct entry **bucket_of(const void *owner)
{
    return &buckets[(uint64_t)(uintptr_t)owner * 0x9e3779b97f4a7c15u >> (64 - BUCKET_BITS)];
}

/* The link to the innermost running entry: of `timer`, and of `thread`, where they are given. */
static inline struct entry **find_running(const _PyErr_StackItem *owner, const Timer *timer,
                                          const struct thread *thread)
{
    for (; owner; owner = owner->previous_item)
        for (struct entry **link = bucket_of(owner), *entry; (entry = *link); link = &entry->next)
            if (entry->owner == owner && (!timer || entry->timer == timer) &&
                (!thread || entry->thread_id == thread->id))
                return link;
    return NULL;
}

/* For an __exit__ called by hand, from another thread or task than its __enter__. */
static struct entry **find_newest(const Timer *timer)
{
    struct entry *newest = NULL;
    for (struct entry *entry = last_made; entry; entry = entry->made_before)
        if (entry->timer == timer && (!newest || entry->start > newest->start))
            newest = entry;
    if (!newest)
        return NULL;
    struct entry **link = bucket_of(newest->owner);
    while (*link != newest)
        link = &(*link)->next;
    return link;
}

static int is_enter_method(PyFrameObject *frame)
{
    PyCodeObject *code = PyFrame_GetCode(frame);
    int is = !PyUnicode_CompareWithASCIIString(code->co_name, "__enter__") ||
             !PyUnicode_CompareWithASCIIString(code->co_name, "__aenter__");
    Py_DECREF(code);
    return is;
}

static int can_suspend(PyFrameObject *frame)
{
    PyCodeObject *code = PyFrame_GetCode(frame);
    int can = code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
    Py_DECREF(code);
    return can;
}

/* A generator under @contextmanager, or an __aenter__, enters on behalf of its caller. */
static __attribute__((noinline)) const _PyErr_StackItem *true_owner(const _PyErr_StackItem *owner)
{
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    for (int plain = 0; frame && owner->previous_item && plain <= MOST_PLAIN_FRAMES;) {
        PyFrameObject *caller = PyFrame_GetBack(frame);
        if (!can_suspend(frame))
            plain++;
        else if (caller && (is_enter_method(frame) || is_enter_method(caller)))
            owner = owner->previous_item, plain = 0;
        else
            Py_CLEAR(caller);
        Py_SETREF(frame, caller);
    }
    Py_XDECREF(frame);
    PyErr_Clear();
    return owner;
}

static __attribute__((noinline)) int provide_entry(void)
{
    struct entry *entry = free_without_row;
    if (entry) {
        free_without_row = entry->next;
        entry->next = NULL;
        free_entries = entry;
        return 0;
    }
    if (!(entry = calloc(1, sizeof *entry)))
        return PyErr_NoMemory(), -1;
    entry->row = n_rows < MAX_OPEN ? n_rows++ : MAX_OPEN;
    ledger->n_open = n_rows;
    entry->made_before = last_made;
    free_entries = last_made = entry;
    return 0;
}

static inline void show(const struct entry *entry)
{
    struct totals *totals = &ledger->totals[entry->path];
    struct open_row *row = &ledger->open[entry->row];
    totals->counts++;
    totals->task_no = entry->timer->task_no;
    totals->is_wait |= (uint64_t)entry->is_wait;
    row->is_wait = (uint16_t)entry->is_wait;
    row->repeats = (uint16_t)entry->repeats;
    row->thread_id = entry->thread_id;
    row->start = entry->shown_start;
    row->mpi_at_start = entry->mpi_at_start;
    PUBLISH(row->path, entry->path);
}

int entry_open(Timer *timer)
{
    const PyThreadState *state = PyThreadState_Get();
    const _PyErr_StackItem *running = state->exc_info;
    /* First, as it may collect garbage, and so run any code. */
    const void *owner = unlikely(running->previous_item) ? true_owner(running) : running;
    struct thread *thread = thread_current(state);
    if (unlikely(!thread || (!free_entries && provide_entry() < 0)))
        return -1;

    struct entry **enclosing = find_running(running, NULL, thread);
    uint32_t parent = enclosing ? (*enclosing)->path : TOP;
    if (unlikely(timer->place != (generation | parent))) {
        timer->place = generation | parent;
        timer->path = path_find(parent, PyBytes_AS_STRING(timer->name),
                                (size_t)PyBytes_GET_SIZE(timer->name));
    }

    struct entry *entry = free_entries, **bucket = bucket_of(owner);
    free_entries = entry->next;
    entry->reenters = timer->n_open++ && find_running(running, timer, thread);
    entry->repeats = timer->path == parent;
    entry->is_wait = timer->wait;
    entry->measures = timer->measuremem;
    entry->owner = owner;
    entry->timer = (Timer *)Py_NewRef(timer);
    entry->thread = thread;
    entry->thread_id = thread->id;
    entry->path = thread->path = timer->path;
    entry->parent = parent;
    entry->mpi_at_start = thread->mpi_seen;
    entry->next = *bucket;
    *bucket = entry;

    if (unlikely(entry->measures))
        memory_begin(&entry->memory);
    timer->last_start = entry->start = entry->shown_start = clock_now(in_cycles);
    show(entry);
    if (unlikely(entry->is_wait))
        thread_block(thread, entry->start);
    entry->suspended = unlikely(timer->suspends_waits) ? thread->n_waits : 0;
    for (uint32_t i = 0; i < entry->suspended; i++)
        thread_unblock(thread, entry->start);
    if (unlikely(is_tracing))
        entry->ticket = trace_enter(entry->path, entry->is_wait, entry->start);
    return 0;
}

static inline uint32_t bin_of(uint64_t time)
{
    if (time < 4)
        return (uint32_t)time;
    uint32_t shift = 61 - (uint32_t)__builtin_clzll(time);
    uint32_t bin = 4 * shift + (uint32_t)(time >> shift);
    return bin < N_BINS ? bin : N_BINS - 1;
}

static void count_memory(struct entry *entry, struct totals *totals, int counted)
{
    Timer *timer = entry->timer;
    int64_t change = memory_end(&entry->memory);
    int64_t rise = entry->memory.highest - entry->memory.start;
    timer->memory_counts += counted;
    timer->memory_bytes += entry->reenters ? 0 : change;
    timer->peak_bytes = Py_MAX(timer->peak_bytes, rise);
    totals->memory_bytes += entry->repeats ? 0 : change;
    totals->peak_bytes = Py_MAX(totals->peak_bytes, rise);
    totals->memory_counts += (uint64_t)counted;
}

/* End the timer's innermost entry. One that is not `counted` adds only its time: it is a part of
 * a longer one, whose last part brings the time of the `earlier` ones. The caller holds `timer`. */
int entry_close(Timer *timer, uint64_t earlier, int counted, uint64_t *elapsed)
{
    uint64_t now = clock_now(in_cycles);
    const PyThreadState *state = PyThreadState_Get();
    struct thread *thread = thread_current(state);
    if (unlikely(!thread))
        return -1;
    struct entry **link = find_running(state->exc_info, timer, NULL);
    if (unlikely(!link) && !(link = find_newest(timer))) {
        PyErr_Format(PyExc_RuntimeError, "Monitor %R: left without having been entered",
                     timer->name);
        return -1;
    }
    struct entry *entry = *link;
    struct totals *totals = &ledger->totals[entry->path];
    uint64_t time = since(entry->shown_start, now);

    /* The row goes before the totals grow, so that the recorder never sees the time twice. */
    ledger->open[entry->row].path = TOP;
    thread->path = entry->parent;
    __atomic_thread_fence(__ATOMIC_RELEASE);
    if (likely(!entry->repeats)) {
        uint64_t mpi = entry->thread_id == thread->id ? thread->mpi_seen : 0;
        mpi = Py_MIN(since(entry->mpi_at_start, mpi), time);
        totals->time += time;
        totals->mpi += mpi;
        if (unlikely(entry->is_wait))
            totals->blocked += time - mpi;
    }
    if (likely(counted)) {
        time += earlier;
        totals->shortest = Py_MIN(totals->shortest, time);
        totals->longest = Py_MAX(totals->longest, time);
        ledger->bins[entry->path][bin_of(time)]++;
    } else {
        totals->counts--;
    }
    for (uint32_t i = 0; i < entry->suspended; i++)
        thread_block(entry->thread, now);
    if (unlikely(entry->is_wait))
        thread_unblock(entry->thread, now);
    if (unlikely(entry->measures))
        count_memory(entry, totals, counted);
    if (unlikely(is_tracing))
        trace_leave(entry->ticket, entry->path, entry->is_wait, entry->start, now);

    *elapsed = since(entry->start, now);
    timer->duration.units += entry->reenters ? 0 : *elapsed;
    if (likely(counted)) {
        timer->counts++;
        timer->dt = (struct span){0, *elapsed + earlier};
    }
    timer->n_open--;
    *link = entry->next;
    link = likely(entry->row < MAX_OPEN) ? &free_entries : &free_without_row;
    entry->next = *link;
    entry->timer = NULL;
    *link = entry;
    Py_DECREF(timer);
    return 0;
}

/* The calling thread's innermost call path, without the GIL. Only this thread changes its chain of
 * owners, and entries are never freed. So if another thread moves an entry, this merely misses. */
uint32_t entry_path_now(void)
{
    if (!n_rows || !Py_IsInitialized())
        return TOP;
    const PyThreadState *state = PyGILState_GetThisThreadState();
    int steps = 256;
    for (const _PyErr_StackItem *owner = state ? state->exc_info : NULL; owner && steps-- > 0;
         owner = owner->previous_item)
        for (struct entry *entry = *bucket_of(owner); entry && steps-- > 0; entry = entry->next)
            if (entry->owner == owner && entry->timer)
                return entry->path;
    return TOP;
}

/* Into a new ledger, where the open entries start now. */
void entries_carry(const struct region_ledger *old, uint64_t now)
{
    ledger->n_open = n_rows;
    for (struct entry *entry = last_made; entry; entry = entry->made_before) {
        if (!entry->timer)
            continue;
        entry->path = path_carry(old, entry->path);
        entry->parent = ledger->labels[entry->path].parent;
        entry->thread->path = TOP;
        entry->shown_start = now;
        entry->mpi_at_start = entry->thread->mpi_seen;
        show(entry);
    }
}
