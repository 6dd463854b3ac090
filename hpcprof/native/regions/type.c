/* Timer, the base class of Monitor.
 *
 * `with` binds __enter__ and __exit__ anew each time, which would cost as much as the timing. Here
 * they are descriptors that hand out methods bound in advance.
 */
#include "timer.h"

#include <structmember.h>

/* Keeping its bound methods makes a Timer a cycle. One that is used once is spared that. */
#define COUNTS_BEFORE_KEEPING 4

enum { ENTER, EXIT };

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    Timer *timer; /* NULL in the class's own, which take it as their first argument */
    int which;
} Method;

static PyTypeObject MethodType;
static PyObject *hook_name;

/* A traceback holds its frames, and they their variables. A shared region lives for ever, and would
 * keep the very tensors that a program frees after running out of memory. So it keeps a copy. */
static __attribute__((noinline)) PyObject *without_traceback(PyObject *exc)
{
    PyTypeObject *type = Py_TYPE(exc);
    PyBaseExceptionObject *original = (PyBaseExceptionObject *)exc;
    if (!PyExceptionInstance_Check(exc) || !type->tp_new || !original->args)
        Py_RETURN_NONE;
    PyObject *args = Py_NewRef(original->args), *copy = type->tp_new(type, args, NULL);
    Py_DECREF(args);
    if (!copy || !PyExceptionInstance_Check(copy)) {
        PyErr_Clear();
        Py_XDECREF(copy);
        Py_RETURN_NONE;
    }
    Py_XSETREF(((PyBaseExceptionObject *)copy)->dict, Py_XNewRef(original->dict));
    return copy;
}

static inline PyObject *finish(Timer *timer, PyObject *exc, uint64_t earlier)
{
    uint64_t elapsed;
    if (entry_close(timer, earlier, 1, &elapsed) < 0)
        return NULL;
    if (unlikely(timer->exc != exc)) {
        PyObject *kept = timer->shared ? without_traceback(exc) : Py_NewRef(exc);
        Py_XSETREF(timer->exc, kept);
    }
    if (unlikely(timer->hooked)) {
        PyObject *result = PyObject_CallMethodNoArgs((PyObject *)timer, hook_name);
        if (!result)
            return NULL;
        Py_DECREF(result);
    }
    Py_RETURN_NONE;
}

static PyObject *call_enter(PyObject *self, PyObject *const *Py_UNUSED(args), size_t n,
                            PyObject *keywords)
{
    Timer *timer = ((Method *)self)->timer;
    if (unlikely(PyVectorcall_NARGS(n) || keywords))
        return PyErr_Format(PyExc_TypeError, "__enter__ takes no arguments");
    return ONE_AT_A_TIME(entry_open(timer)) < 0 ? NULL : Py_NewRef(timer);
}

static PyObject *call_exit(PyObject *self, PyObject *const *args, size_t n, PyObject *keywords)
{
    if (unlikely(PyVectorcall_NARGS(n) != 3 || keywords))
        return PyErr_Format(PyExc_TypeError, "__exit__ takes a type, an exception and a traceback");
    return ONE_AT_A_TIME(finish(((Method *)self)->timer, args[1], 0));
}

static PyObject *call_unbound(PyObject *self, PyObject *const *args, size_t n, PyObject *keywords)
{
    size_t count = (size_t)PyVectorcall_NARGS(n);
    if (!count || !PyObject_TypeCheck(args[0], &TimerType))
        return PyErr_Format(PyExc_TypeError, "the first argument must be a Monitor");
    Method bound = {.timer = (Timer *)args[0]};
    vectorcallfunc call = ((Method *)self)->which == ENTER ? call_enter : call_exit;
    return call((PyObject *)&bound, args + 1, count - 1, keywords);
}

static PyObject *method_new(Timer *timer, int which)
{
    Method *method = PyObject_GC_New(Method, &MethodType);
    if (!method)
        return NULL;
    method->call = !timer ? call_unbound : which == ENTER ? call_enter : call_exit;
    method->timer = (Timer *)Py_XNewRef(timer);
    method->which = which;
    PyObject_GC_Track(method);
    return (PyObject *)method;
}

static inline PyObject *bound_method(Timer *timer, int which)
{
    if (likely(timer->bound[which]))
        return Py_NewRef(timer->bound[which]);
    PyObject *method = method_new(timer, which);
    if (method && timer->counts >= COUNTS_BEFORE_KEEPING)
        Py_XSETREF(timer->bound[which], Py_NewRef(method));
    return method;
}

static PyObject *method_bind(PyObject *self, PyObject *object, PyObject *Py_UNUSED(type))
{
    if (unlikely(!object || ((Method *)self)->timer))
        return Py_NewRef(self);
    /* Monitor itself derives from Timer directly, which spares it the walk along its bases. */
    if (unlikely(Py_TYPE(object)->tp_base != &TimerType) && !PyObject_TypeCheck(object, &TimerType))
        return PyErr_Format(PyExc_TypeError, "%R is not a Monitor", object);
    return ONE_AT_A_TIME(bound_method((Timer *)object, ((Method *)self)->which));
}

static int method_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Method *)self)->timer);
    return 0;
}

static void method_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Method *)self)->timer);
    PyObject_GC_Del(self);
}

static PyTypeObject MethodType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "hpcprof.native._timer.Method",
    .tp_basicsize = sizeof(Method),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Method, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = method_bind,
    .tp_traverse = method_traverse,
    .tp_dealloc = method_dealloc,
};

static PyObject *timer_new(PyTypeObject *type, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(kw))
{
    Timer *timer = (Timer *)type->tp_alloc(type, 0);
    if (!timer)
        return NULL;
    timer->task_no = -1;
    timer->last_start = clock_now(in_cycles);
    timer->exc = Py_NewRef(Py_None);
    if (!(timer->name = PyBytes_FromString("")))
        Py_CLEAR(timer);
    return (PyObject *)timer;
}

static int timer_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((Timer *)self)->bound[ENTER]);
    Py_VISIT(((Timer *)self)->bound[EXIT]);
    Py_VISIT(((Timer *)self)->exc);
    return 0;
}

static int timer_clear(PyObject *self)
{
    Py_CLEAR(((Timer *)self)->bound[ENTER]);
    Py_CLEAR(((Timer *)self)->bound[EXIT]);
    Py_CLEAR(((Timer *)self)->exc);
    return 0;
}

static void timer_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    timer_clear(self);
    Py_XDECREF(((Timer *)self)->name);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *timer_rename(PyObject *self, PyObject *name)
{
    if (!PyBytes_Check(name) || PyBytes_GET_SIZE(name) > MAX_NAME_BYTES)
        return PyErr_Format(PyExc_ValueError, "a name is at most %d bytes", MAX_NAME_BYTES);
    Py_SETREF(((Timer *)self)->name, Py_NewRef(name));
    ((Timer *)self)->place = 0;
    Py_RETURN_NONE;
}

static PyObject *timer_pause(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    uint64_t elapsed;
    if (entry_close((Timer *)self, 0, 0, &elapsed) < 0)
        return NULL;
    return PyLong_FromUnsignedLongLong(elapsed);
}

static PyObject *timer_finish(PyObject *self, PyObject *args)
{
    PyObject *exc;
    unsigned long long earlier;
    return PyArg_ParseTuple(args, "OK", &exc, &earlier) ? finish((Timer *)self, exc, earlier) : NULL;
}

static PyObject *timer_age_sec(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    uint64_t age = since(((Timer *)self)->last_start, clock_now(in_cycles));
    return PyFloat_FromDouble(clock_seconds(age));
}

static double settle(struct span *span)
{
    *span = (struct span){span->sec + clock_seconds(span->units), 0};
    return span->sec;
}

static PyObject *span_get(PyObject *self, void *offset)
{
    struct span *span = (struct span *)((char *)self + (size_t)offset);
    return PyFloat_FromDouble(ONE_AT_A_TIME(settle(span)));
}

static int span_set(PyObject *self, PyObject *value, void *offset)
{
    struct span *span = (struct span *)((char *)self + (size_t)offset);
    struct span given = {PyFloat_AsDouble(value ? value : Py_None), 0};
    if (given.sec == -1 && PyErr_Occurred())
        return -1;
    (void)ONE_AT_A_TIME(*span = given);
    return 0;
}

static PyObject *exc_get(PyObject *self, void *Py_UNUSED(unused))
{
    Timer *timer = (Timer *)self;
    return ONE_AT_A_TIME(Py_NewRef(timer->exc ? timer->exc : Py_None));
}

static int keep_exc(Timer *timer, PyObject *exc)
{
    Py_XSETREF(timer->exc, Py_XNewRef(exc));
    return 0;
}

static int exc_set(PyObject *self, PyObject *value, void *Py_UNUSED(unused))
{
    return ONE_AT_A_TIME(keep_exc((Timer *)self, value));
}

IN_TURN(timer_rename)
IN_TURN(timer_pause)
IN_TURN(timer_finish)
IN_TURN(timer_age_sec)

static PyMethodDef timer_methods[] = {
    {"_rename", timer_rename_in_turn, METH_O, "Set the name that the ledger gets."},
    {"_pause", timer_pause_in_turn, METH_NOARGS, "Leave uncounted; give the time in ledger units."},
    {"_finish", timer_finish_in_turn, METH_VARARGS, "Leave, given an exception and paused time."},
    {"_age_sec", timer_age_sec_in_turn, METH_NOARGS, "The time since the last entry began."},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef timer_members[] = {
    {"counts", T_LONGLONG, offsetof(Timer, counts), 0, "Finished entries."},
    {"task_no", T_LONGLONG, offsetof(Timer, task_no), 0, "The task being timed, or -1."},
    {"peak_mem", T_LONGLONG, offsetof(Timer, peak_bytes), 0,
     "The highest rise of RSS inside one entry, in bytes."},
    {"_memory_counts", T_LONGLONG, offsetof(Timer, memory_counts), 0, NULL},
    {"_memory_bytes", T_LONGLONG, offsetof(Timer, memory_bytes), 0, NULL},
    {"_measuremem", T_BOOL, offsetof(Timer, measuremem), 0, NULL},
    {"_wait", T_BOOL, offsetof(Timer, wait), 0, NULL},
    {"_suspends_waits", T_BOOL, offsetof(Timer, suspends_waits), 0, NULL},
    {"_hooked", T_BOOL, offsetof(Timer, hooked), 0, "Whether each exit calls _exited()."},
    {"_shared", T_BOOL, offsetof(Timer, shared), 0, "Whether `exc` is kept without its traceback."},
    {"_last_start", T_ULONGLONG, offsetof(Timer, last_start), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyGetSetDef timer_properties[] = {
    {"exc", exc_get, exc_set, "The last block's exception, or None.", NULL},
    {"duration", span_get, span_set, "Seconds in all entries.", (void *)offsetof(Timer, duration)},
    {"dt", span_get, span_set, "Seconds in the last entry.", (void *)offsetof(Timer, dt)},
    {NULL, NULL, NULL, NULL, NULL},
};

PyTypeObject TimerType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "hpcprof.native._timer.Timer",
    .tp_doc = "The counting part of a Monitor.",
    .tp_basicsize = sizeof(Timer),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = timer_new,
    .tp_traverse = timer_traverse,
    .tp_clear = timer_clear,
    .tp_dealloc = timer_dealloc,
    .tp_methods = timer_methods,
    .tp_members = timer_members,
    .tp_getset = timer_properties,
};

int timer_type_ready(void)
{
    if (PyType_Ready(&MethodType) < 0 || PyType_Ready(&TimerType) < 0 ||
        !(hook_name = PyUnicode_InternFromString("_exited")))
        return -1;
    for (int which = ENTER; which <= EXIT; which++) {
        PyObject *method = method_new(NULL, which);
        const char *name = which == ENTER ? "__enter__" : "__exit__";
        int status = method ? PyDict_SetItemString(TimerType.tp_dict, name, method) : -1;
        Py_XDECREF(method);
        if (status < 0)
            return -1;
    }
    PyType_Modified(&TimerType);
    return 0;
}
