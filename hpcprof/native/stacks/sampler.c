/* The stack sampler: a native thread that looks at one Python thread at random moments.
 *
 * It takes no GIL and sends no signal. A thread that needs the GIL sees only the places where it is
 * released. A SIGPROF handler interrupts system calls, never runs during a long native call, and
 * charges a function's last operation to whichever function comes next.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dlfcn.h>

#include "../core/instants.h"
#include "../core/punctual.h"
#include "asleep.h"
#include "frames.h"
#include "tree.h"

#if FRAMES_ARE_KNOWN
#include "paths.h"

/* The sampling thread's own. */
struct sampler {
    struct tree tree;
    struct paths paths;
    PyThreadState *target;
    const void *region_flag, *mpi_state; /* where the timer and the probe show that it waits */
    size_t mpi_call_offset;
    int state_fd;
    struct iovec expected[MOST_NOTED]; /* what the last sample read on its way to the frames */
    int n_expected;
    uint64_t start_ns, charged_ns;
    double cost_ns; /* of a recent sample, waking up included */
};

static struct sampler *sampler;
static pthread_t thread;
static pthread_mutex_t lock;
static pthread_cond_t wake;
static int running, stopping;
static int is_told_waiting; /* in a call that neither the timer nor the probe knows of */

static struct site name_site(const char *function, const char *file, uint32_t line)
{
    struct tree *tree = &sampler->tree;
    return (struct site){tree_text(tree, function), tree_text(tree, file), line};
}

static int target_is_in_call(void)
{
    const char *state, *call;
    if (__atomic_load_n(&is_told_waiting, __ATOMIC_RELAXED))
        return 1;
    return sampler->mpi_state && peek(&state, sampler->mpi_state, sizeof state) && state &&
           peek(&call, state + sampler->mpi_call_offset, sizeof call) && call;
}

/* A sample stands for all the time since the one before. */
static void take_sample(void)
{
    for (int attempt = 0; attempt < 4; attempt++) {
        struct {
            uint32_t n_waits, path;
        } regions;
        struct stacks_ledger *ledger = sampler->tree.ledger;
        uint16_t flags = read_state(&sampler->state_fd, ledger->thread_id);
        peek_ahead(sampler->expected, sampler->n_expected);
        noted.count = 0;
        if (!peek(&regions, sampler->region_flag, sizeof regions))
            regions.n_waits = regions.path = 0;
        int waiting = regions.n_waits || target_is_in_call();
        flags |= (regions.n_waits ? SEEN_IN_WAIT_REGION : 0) | (waiting ? SEEN_WAITING : 0);
        if (__atomic_load_n(&ledger->collections.since_ns, __ATOMIC_RELAXED))
            flags |= SEEN_COLLECTING;
        int n_frames = read_frames(sampler->target, sampler->paths.frames, MAX_FRAMES);
        memcpy(sampler->expected, noted.blocks, sizeof noted.blocks);
        sampler->n_expected = noted.count;
        struct site here = {0, 0, 0};
        int depth = n_frames < 0 ? -1 : make_path(&sampler->paths, n_frames, &here);
        if (depth < 0)
            continue;
        uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
        int node = tree_add(&sampler->tree, sampler->paths.path, depth, waiting,
                            now_ns - sampler->charged_ns, now_ns - sampler->start_ns);
        tree_sight(&sampler->tree, (struct sighting){now_ns, node, (uint16_t)regions.path, flags});
        if (here.function)
            tree_set_here(&sampler->tree, here, now_ns);
        sampler->charged_ns = now_ns;
        ledger->samples++;
        return;
    }
}

/* The pause is about a 400th of the run so far, from 2 to 100 ms, which keeps shares within 2 points. It
 * is longer if samples cost too much: they may take 5% of a core at first, and 0.1% from 50 s on.
 * It ends at one of the ranks' common instants, which do not fall in step with a loop. */
static uint64_t next_pause_ns(uint64_t elapsed_ns)
{
    double period = Py_MIN(Py_MAX(elapsed_ns / 400.0, 2e6), 100e6);
    double thrift = Py_MIN(Py_MAX(elapsed_ns * 20e-9, 20.0), 1000.0);
    period = Py_MIN(Py_MAX(period, sampler->cost_ns * thrift), 1e9);
    uint64_t wall_ns = clock_ns(CLOCK_REALTIME);
    uint64_t pause_ns = instant_after(wall_ns, instant_level((uint64_t)(period * 0.7))) - wall_ns;
    return Py_MIN(pause_ns, 1500000000u); /* after more, the recorder takes the sampler for gone */
}

static void *keep_sampling(void *Py_UNUSED(ignored))
{
    ask_to_be_punctual();
    uint64_t cpu_ns = 0, thread_id = sampler->tree.ledger->thread_id;
    sampler->state_fd = open_state(thread_id);
    pthread_mutex_lock(&lock);
    while (!stopping) {
        uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
        uint64_t due_ns = now_ns + next_pause_ns(now_ns - sampler->start_ns);
        struct timespec due = {(time_t)(due_ns / 1000000000u), (long)(due_ns % 1000000000u)};
        pthread_cond_timedwait(&wake, &lock, &due);
        if (!stopping)
            take_sample();
        uint64_t cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
        cpu_ns += cost_ns;
        sampler->tree.ledger->own_cpu_ns += cost_ns;
        sampler->cost_ns += ((double)cost_ns - sampler->cost_ns) / 32;
    }
    pthread_mutex_unlock(&lock);
    close_state(sampler->state_fd, thread_id);
    return NULL;
}

static int start_thread(void)
{
    pthread_condattr_t clock;
    pthread_condattr_init(&clock);
    pthread_condattr_setclock(&clock, CLOCK_MONOTONIC);
    pthread_cond_init(&wake, &clock);
    pthread_mutex_init(&lock, NULL);
    stopping = 0;
    int error = start_own_thread(&thread, keep_sampling);
    running = !error;
    if (running) /* by which the recorder tells it from the program's threads */
        pthread_setname_np(thread, "hpcprof-stacks");
    return error;
}

/* False in a forked child, which has neither the thread nor the ledger. */
static int is_started(void) { return sampler && peeked.pid == getpid(); }

static PyObject *stop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    if (is_started() && running) {
        pthread_mutex_lock(&lock);
        stopping = 1;
        pthread_cond_signal(&wake);
        pthread_mutex_unlock(&lock);
        pthread_join(thread, NULL);
        running = 0;
    }
    /* The ledger stays mapped: the recorder would take its absence as the sign of an exec. */
    Py_RETURN_NONE;
}

static PyObject *start(PyObject *module, PyObject *args)
{
    const char *own_directory, *library_directory;
    unsigned long long region_flag;
    if (!PyArg_ParseTuple(args, "yyK", &own_directory, &library_directory, &region_flag))
        return NULL;
    Py_DECREF(stop(module, NULL));
    if (is_started())
        munmap(sampler->tree.ledger, sizeof(struct stacks_ledger));
    free(sampler);
    sampler = NULL;
    peeked = (struct peeked){getpid(), &PyCode_Type, &PyUnicode_Type, &PyBytes_Type};
    peek_ahead(NULL, 0);
    int fd, trial;
    if (!peek(&trial, &running, sizeof trial))
        return PyErr_SetFromErrnoWithFilename(PyExc_OSError, "process_vm_readv");
    struct stacks_ledger *ledger = ledger_create(LEDGER_STACKS, sizeof *ledger, 0, &fd);
    if (!ledger)
        return PyErr_SetFromErrnoWithFilename(PyExc_OSError, "memfd_create");
    madvise(ledger, sizeof *ledger, MADV_DONTFORK);
    int failed = !(sampler = calloc(1, sizeof *sampler));
    if (!failed) {
        tree_begin(&sampler->tree, ledger);
        ledger->thread_id = (uint64_t)syscall(SYS_gettid);
        sampler->target = PyThreadState_Get();
        sampler->region_flag = (const void *)(uintptr_t)region_flag;
        const void *(*find_state)(size_t *) = dlsym(RTLD_DEFAULT, "hpcprof_thread_call");
        sampler->mpi_state = find_state ? find_state(&sampler->mpi_call_offset) : NULL;
        paths_begin(&sampler->paths, own_directory, library_directory);
        sampler->start_ns = sampler->charged_ns = clock_ns(CLOCK_MONOTONIC);
        failed = (errno = start_thread());
    }
    if (failed) {
        PyErr_SetFromErrno(PyExc_OSError);
        munmap(ledger, sizeof *ledger);
        free(sampler);
        sampler = NULL;
        close(fd);
        return NULL;
    }
    return PyLong_FromLong(fd);
}

static PyObject *set_waiting(PyObject *Py_UNUSED(module), PyObject *is_waiting)
{
    __atomic_store_n(&is_told_waiting, is_waiting == Py_True, __ATOMIC_RELAXED);
    Py_RETURN_NONE;
}

/* For gc.callbacks. The first argument is "start" or "stop". */
static PyObject *note_collection(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t n)
{
    if (n < 1 || !PyUnicode_Check(args[0]) || !is_started())
        Py_RETURN_NONE;
    struct collections *all = &sampler->tree.ledger->collections;
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC), since_ns = all->since_ns;
    int is_start = !PyUnicode_CompareWithASCIIString(args[0], "start");
    __atomic_store_n(&all->since_ns, is_start ? now_ns : 0, __ATOMIC_RELAXED);
    if (!is_start && since_ns) {
        all->ns += now_ns - since_ns;
        all->counts++;
        all->longest_ns = Py_MAX(all->longest_ns, now_ns - since_ns);
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"note_collection", (PyCFunction)(void (*)(void))note_collection, METH_FASTCALL,
     "Time one of Python's garbage collections."},
    {"set_waiting", set_waiting, METH_O, "Count the samples from now on as waiting, or not."},
    {"start", start, METH_VARARGS, "Sample the calling thread. Gives the ledger's descriptor."},
    {"stop", stop, METH_NOARGS, "End the sampling."},
    {NULL, NULL, 0, NULL},
};
#else
static PyMethodDef functions[] = {{NULL, NULL, 0, NULL}};
#endif

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_stacks", .m_size = -1,
                                    .m_methods = functions};

PyMODINIT_FUNC PyInit__stacks(void)
{
    PyObject *made = PyModule_Create(&module);
#ifdef Py_GIL_DISABLED
    if (made)
        PyUnstable_Module_SetGIL(made, Py_MOD_GIL_NOT_USED);
#endif
    return made;
}
