/* The module hpcprof.native._timer. _timer.pyi describes its functions. */
#include "timer.h"

#include <signal.h>
#include <sys/prctl.h>

#include "../core/instants.h"

static PyObject *regions, *make_region;

static PyObject *clock_pair(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    uint64_t cycles, ns;
    clock_read_pair(&cycles, &ns);
    return Py_BuildValue("KK", (unsigned long long)cycles, (unsigned long long)ns);
}

static PyObject *memory_barrier(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
    Py_RETURN_NONE;
}

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *address;
    if (!PyArg_Parse(argument, "z", &address))
        return NULL;
    if (address && ledger_attach(address) == 0)
        Py_RETURN_TRUE;
    ledger_detach();
    Py_RETURN_FALSE;
}

static PyObject *find_probe(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyBool_FromLong(threads_find_probe());
}

static PyObject *thread_wait_sec(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    /* Only what is new is converted, so that the total never falls as the clock's rate settles. */
    static __thread struct span waited;
    struct thread *thread = thread_current(PyThreadState_Get());
    if (!thread)
        return NULL;
    uint64_t units = thread_waited(thread);
    waited = (struct span){waited.sec + clock_seconds(since(waited.units, units)), units};
    return PyFloat_FromDouble(waited.sec);
}

static PyObject *thread_wait_flag(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    struct thread *thread = thread_current(PyThreadState_Get());
    return thread ? PyLong_FromVoidPtr(&thread->n_waits) : NULL;
}

static PyObject *rss_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyLong_FromLongLong(memory_rss_bytes());
}

static PyObject *add_epoch(PyObject *Py_UNUSED(module), PyObject *args)
{
    Timer *timer;
    double time_sec, samples;
    if (!PyArg_ParseTuple(args, "O!dd", &TimerType, &timer, &time_sec, &samples))
        return NULL;
    struct phase_row row = *phase_add(PyBytes_AS_STRING(timer->name),
                                      (size_t)PyBytes_GET_SIZE(timer->name), time_sec, samples);
    struct phase_totals totals = row.totals[row.epochs % 2];
    return Py_BuildValue("s#(Kdddd)", row.label.name, (Py_ssize_t)row.label.length,
                         (unsigned long long)row.epochs, totals.time_sec, totals.samples,
                         totals.rate_sum, totals.rated);
}

static PyObject *share_regions(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *known, *make;
    if (!PyArg_ParseTuple(args, "O!O", &PyDict_Type, &known, &make))
        return NULL;
    Py_XSETREF(regions, Py_NewRef(known));
    Py_XSETREF(make_region, Py_NewRef(make));
    Py_RETURN_NONE;
}

/* Answers the usual calls for a known name, and leaves all others to Python. It can borrow from
 * `regions` even without a GIL, as nothing is ever taken out of there. */
static PyObject *region(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t n,
                        PyObject *keywords)
{
    if (unlikely(!regions))
        return PyErr_Format(PyExc_RuntimeError, "use hpcprof.region");
    PyObject *known = n && PyUnicode_CheckExact(args[0]) ? PyDict_GetItemWithError(regions, args[0])
                                                         : NULL;
    if (likely(known)) {
        if (likely(n == 1 && !keywords))
            return Py_NewRef(known);
        int gives_wait = keywords ? n == 1 && PyTuple_GET_SIZE(keywords) == 1 &&
                                        !PyUnicode_CompareWithASCIIString(
                                            PyTuple_GET_ITEM(keywords, 0), "wait")
                                  : n == 2;
        if (gives_wait && PyObject_TypeCheck(known, &TimerType) &&
            (args[1] == Py_False || (args[1] == Py_True && ((Timer *)known)->wait)))
            return Py_NewRef(known);
    }
    return PyErr_Occurred() ? NULL : PyObject_Vectorcall(make_region, args, (size_t)n, keywords);
}

/* For the file ledger, which the recorder makes. Gives its descriptor. */
static PyObject *create_ledger(PyObject *Py_UNUSED(module), PyObject *args)
{
    int kind, fd;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "in", &kind, &bytes))
        return NULL;
    void *memory = ledger_create(kind, (size_t)bytes, in_cycles, &fd);
    if (!memory)
        return PyErr_SetFromErrno(PyExc_OSError);
    munmap(memory, (size_t)bytes);
    return PyLong_FromLong(fd);
}

static PyObject *die_with_parent(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL, 0ul, 0ul, 0ul);
    Py_RETURN_NONE;
}

static PyObject *instants_between(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long long at_ns, last_ns;
    unsigned level;
    if (!PyArg_ParseTuple(args, "KKI", &at_ns, &last_ns, &level))
        return NULL;
    PyObject *found = PyList_New(0);
    while (found && (at_ns = instant_after(at_ns, level)) <= last_ns) {
        PyObject *instant = PyLong_FromUnsignedLongLong(at_ns);
        if (!instant || PyList_Append(found, instant))
            Py_CLEAR(found);
        Py_XDECREF(instant);
    }
    return found;
}

IN_TURN(attach)
IN_TURN(find_probe)
IN_TURN(thread_wait_sec)
IN_TURN(thread_wait_flag)
IN_TURN(rss_bytes)
IN_TURN(add_epoch)

static PyMethodDef functions[] = {
    {"create_ledger", create_ledger, METH_VARARGS, NULL},
    {"die_with_parent", die_with_parent, METH_NOARGS, NULL},
    {"instants_between", instants_between, METH_VARARGS, NULL},
    {"clock_pair", clock_pair, METH_NOARGS, NULL},
    {"memory_barrier", memory_barrier, METH_NOARGS, NULL},
    {"attach", attach_in_turn, METH_O, NULL},
    {"find_probe", find_probe_in_turn, METH_NOARGS, NULL},
    {"thread_wait_sec", thread_wait_sec_in_turn, METH_NOARGS, NULL},
    {"thread_wait_flag", thread_wait_flag_in_turn, METH_NOARGS, NULL},
    {"rss_bytes", rss_bytes_in_turn, METH_NOARGS, NULL},
    {"add_epoch", add_epoch_in_turn, METH_VARARGS, NULL},
    {"ring_write", (PyCFunction)(void (*)(void))ring_write, METH_FASTCALL, NULL},
    {"share_regions", share_regions, METH_VARARGS, NULL},
    {"region", (PyCFunction)(void (*)(void))region, METH_FASTCALL | METH_KEYWORDS,
     "region($module, name, wait=False)\n--\n\n"
     "The shared Monitor of that name: a context manager and a decorator.\n\n"
     "`wait=True` marks it, from then on, as a blocking wait that is not MPI."},
    {NULL, NULL, 0, NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_timer", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit__timer(void)
{
    if (!generation) {
        clock_start();
        ledger_start();
        if (threads_start() || memory_start() || pthread_atfork(NULL, NULL, ledger_detach))
            return PyErr_NoMemory();
        if (timer_type_ready() < 0)
            return NULL;
        files_start();
        trace_start();
    }
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &TimerType) || PyModule_AddType(module, &TallyType)))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
