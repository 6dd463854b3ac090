/* The usual step of a PyTorch loop, counted straight into the ledger of wire/step_ledger.py.
 *
 * measure/frameworks/step_counter.py decides what an epoch is. Once a loop has settled, it lends
 * this its open epoch. A method here that gives False has counted nothing, and leaves that to it.
 */
#include "timer.h"

#include <math.h>
#include <structmember.h>

enum { LOADING_SEC, LOADING_SINCE };
enum { STEPS, OPTIMIZER_STEPS, BATCHES, SAMPLES, UNSIZED, TIME, LOADER, WAIT, OPTIMIZER, CHECKPOINT,
       MOMENT, OPEN_SIZE };
enum { LOADER_BATCHES = 1, LOADER_WAIT = 2, LOADER_BETWEEN = 6, LOADER_SIZE };
enum { BINS_PER_DOUBLING = 32, N_STEP_BINS = 32 * BINS_PER_DOUBLING };
enum { NOT_LENT, TRAINING, INFERENCE };

typedef struct {
    PyObject_HEAD
    Py_buffer values;
    Timer *region;
    PyObject *waited; /* gives the seconds of waiting so far */
    unsigned long thread;
    char is_loading, is_in_backward;
    int depth;
    double start, end, step_start, backward_start, backward_end;
    /* The loan. */
    int lent;
    Py_ssize_t open_at, bins_at, loader_at, iterator, optimizer, ahead;
    PyObject *sizes, *size_of, *unused;
    char has_backward, has_stepped;
    double mark, wait_mark, own_sec, step_mark, slow_sec;
    double at_step_loader, at_step_wait, at_step_optimizer;
    long long n_fetched, n_samples, n_steps;
} Tally;

static double now_sec(void) { return (double)clock_ns(CLOCK_MONOTONIC) / 1e9; }
static double *values_of(Tally *self) { return self->values.buf; }

static int fits(Tally *self, Py_ssize_t at, Py_ssize_t count)
{
    return at >= 0 && at + count <= self->values.len / (Py_ssize_t)sizeof(double);
}

static int is_lent(Tally *self, int kind)
{
    return self->lent == kind && self->waited && self->unused && self->sizes && self->size_of &&
           fits(self, self->open_at, OPEN_SIZE) && fits(self, self->bins_at, N_STEP_BINS) &&
           fits(self, self->loader_at, LOADER_SIZE);
}

/* These take over a reference. On an error they give -1 or NaN, and Python will meet it again. */
static long long as_count(PyObject *number)
{
    long long count = number && PyLong_Check(number) ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    if (count < 0)
        PyErr_Clear();
    return count;
}

static double as_seconds(PyObject *number)
{
    double sec = number && PyFloat_Check(number) ? PyFloat_AS_DOUBLE(number) : NAN;
    Py_XDECREF(number);
    if (isnan(sec))
        PyErr_Clear();
    return sec;
}

/* The oldest batch that was fetched has now been used. */
static void use_batch(Tally *self, double *open)
{
    if (PySequence_Size(self->unused) <= 0)
        return;
    open[BATCHES]++;
    open[SAMPLES] += (double)as_count(PySequence_GetItem(self->unused, 0));
    PySequence_DelItem(self->unused, 0);
}

/* False for one of the slowest steps so far, which Python lists. */
static int count_step(Tally *self, double now, double waited, double optimizer_sec)
{
    double *open = values_of(self) + self->open_at;
    double reached = open[TIME] + (now - self->mark) - open[CHECKPOINT];
    double time_sec = reached - self->step_mark;
    if (isnan(waited) || !(time_sec >= 0 && time_sec <= self->slow_sec))
        return 0;
    open[TIME] += now - self->mark;
    open[WAIT] += waited - self->wait_mark;
    open[OPTIMIZER] += optimizer_sec;
    open[MOMENT] = self->mark = now;
    open[STEPS]++;
    self->wait_mark = waited;
    self->step_mark = reached;
    self->at_step_loader = open[LOADER];
    self->at_step_wait = open[WAIT];
    self->at_step_optimizer = open[OPTIMIZER];
    self->n_steps++;
    double bin = log2(time_sec * 1e6 + 1) * BINS_PER_DOUBLING;
    values_of(self)[self->bins_at + (bin < N_STEP_BINS ? (int)bin : N_STEP_BINS - 1)]++;
    return 1;
}

static int count_batch(Tally *self, PyObject *batch)
{
    int kind = self->lent, is_ordered = self->size_of == Py_None;
    long long size = as_count(is_ordered ? PySequence_GetItem(self->sizes, 0)
                                         : PyObject_CallOneArg(self->size_of, batch));
    double waited = kind == INFERENCE ? as_seconds(PyObject_CallNoArgs(self->waited)) : 0;
    if (size < 0 || !is_lent(self, kind)) /* those calls may have let another thread in */
        return 0;
    double *values = values_of(self), *open = values + self->open_at;
    if (kind == INFERENCE) {
        if (!count_step(self, self->start, waited, 0))
            return 0;
        use_batch(self, open);
    }
    static PyObject *append;
    if (!append && !(append = PyUnicode_InternFromString("append")))
        return PyErr_Clear(), 0;
    PyObject *number = PyLong_FromLongLong(size);
    Py_XDECREF(number ? PyObject_CallMethodOneArg(self->unused, append, number) : NULL);
    Py_XDECREF(number);
    if (is_ordered)
        PySequence_DelItem(self->sizes, 0);
    PyErr_Clear();

    double time_sec = self->end - self->start, *loader = values + self->loader_at;
    open[TIME] += self->end - self->mark;
    open[LOADER] += time_sec;
    open[MOMENT] = self->mark = self->end;
    values[LOADING_SEC] += time_sec;
    loader[LOADER_BATCHES]++;
    loader[LOADER_WAIT] += time_sec;
    loader[LOADER_BETWEEN] += open[TIME] - open[LOADER] - self->own_sec;
    self->own_sec = open[TIME] - open[LOADER];
    self->n_fetched++;
    self->n_samples += size;
    self->has_stepped = 0;
    self->depth = 0;
    return 1;
}

static PyObject *enter_loader(PyObject *object, PyObject *Py_UNUSED(ignored))
{
    Tally *self = (Tally *)object;
    if (self->is_loading || PyThread_get_thread_ident() != self->thread)
        Py_RETURN_FALSE;
    if (entry_open(self->region) < 0)
        return NULL;
    self->is_loading = 1;
    values_of(self)[LOADING_SINCE] = self->start = now_sec();
    Py_RETURN_TRUE;
}

static PyObject *leave_loader_now(Tally *self, PyObject *const *args, Py_ssize_t n)
{
    uint64_t elapsed;
    self->is_loading = 0;
    self->end = now_sec();
    values_of(self)[LOADING_SINCE] = 0;
    if (entry_close(self->region, 0, 1, &elapsed) < 0)
        PyErr_Clear();
    return PyBool_FromLong(n == 2 && (Py_ssize_t)args[0] == self->iterator && self->lent &&
                           is_lent(self, self->lent) && count_batch(self, args[1]));
}

static PyObject *leave_loader(PyObject *self, PyObject *const *args, Py_ssize_t n)
{
    return ONE_AT_A_TIME(leave_loader_now((Tally *)self, args, n));
}

static PyObject *enter_backward(PyObject *object, PyObject *Py_UNUSED(ignored))
{
    Tally *self = (Tally *)object;
    if (self->is_in_backward)
        Py_RETURN_FALSE;
    self->is_in_backward = 1;
    self->backward_start = now_sec();
    Py_RETURN_TRUE;
}

static PyObject *leave_backward(PyObject *object, PyObject *Py_UNUSED(ignored))
{
    Tally *self = (Tally *)object;
    self->is_in_backward = 0;
    self->thread = PyThread_get_thread_ident();
    self->backward_end = now_sec();
    if (!is_lent(self, TRAINING))
        Py_RETURN_FALSE;
    self->has_backward = 1;
    use_batch(self, values_of(self) + self->open_at);
    Py_RETURN_TRUE;
}

static PyObject *enter_step(PyObject *object, PyObject *Py_UNUSED(ignored))
{
    Tally *self = (Tally *)object;
    if (!self->depth++)
        self->step_start = now_sec();
    else if (self->lent == TRAINING)
        self->optimizer = 0; /* one that calls another is left to Python */
    Py_RETURN_NONE;
}

static PyObject *leave_step(PyObject *object, PyObject *optimizer)
{
    Tally *self = (Tally *)object;
    if (!is_lent(self, TRAINING) || (Py_ssize_t)optimizer != self->optimizer ||
        self->depth != 1 || self->is_in_backward || !self->has_backward)
        Py_RETURN_FALSE;
    double waited = as_seconds(PyObject_CallNoArgs(self->waited)), now = now_sec();
    if (!is_lent(self, TRAINING) || PySequence_Size(self->unused) > self->ahead ||
        !count_step(self, now, waited, now - fmax(self->step_start, self->backward_end)))
        Py_RETURN_FALSE;
    values_of(self)[self->open_at + OPTIMIZER_STEPS]++;
    self->depth = self->has_backward = 0;
    self->has_stepped = 1;
    Py_RETURN_TRUE;
}

static PyObject *tally_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *values, *region, *waited;
    if (!PyArg_ParseTuple(args, "OO!O", &values, &TimerType, &region, &waited))
        return NULL;
    Tally *self = (Tally *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->region = (Timer *)Py_NewRef(region);
    self->waited = Py_NewRef(waited);
    if (PyObject_GetBuffer(values, &self->values, PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_ND) < 0)
        Py_CLEAR(self);
    else if (!fits(self, 0, LOADING_SINCE + 1)) {
        PyErr_SetString(PyExc_ValueError, "the ledger is too small");
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void tally_free(PyObject *object)
{
    Tally *self = (Tally *)object;
    PyBuffer_Release(&self->values);
    Py_XDECREF(self->region);
    Py_XDECREF(self->waited);
    Py_XDECREF(self->sizes);
    Py_XDECREF(self->size_of);
    Py_XDECREF(self->unused);
    Py_TYPE(object)->tp_free(object);
}

IN_TURN(enter_loader)
IN_TURN(enter_backward)
IN_TURN(leave_backward)
IN_TURN(enter_step)
IN_TURN(leave_step)

static PyMethodDef methods[] = {
    {"enter_loader", enter_loader_in_turn, METH_NOARGS, NULL},
    {"leave_loader", (PyCFunction)(void (*)(void))leave_loader, METH_FASTCALL, NULL},
    {"enter_backward", enter_backward_in_turn, METH_NOARGS, NULL},
    {"leave_backward", leave_backward_in_turn, METH_NOARGS, NULL},
    {"enter_step", enter_step_in_turn, METH_NOARGS, NULL},
    {"leave_step", leave_step_in_turn, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

#define MEMBER(kind, name) {#name, T_##kind, offsetof(Tally, name), 0, NULL}
static PyMemberDef members[] = {
    MEMBER(ULONG, thread),           MEMBER(BOOL, is_loading),     MEMBER(BOOL, is_in_backward),
    MEMBER(INT, depth),              MEMBER(DOUBLE, start),        MEMBER(DOUBLE, end),
    MEMBER(DOUBLE, step_start),      MEMBER(DOUBLE, backward_start), MEMBER(DOUBLE, backward_end),
    MEMBER(INT, lent),               MEMBER(PYSSIZET, open_at),    MEMBER(PYSSIZET, bins_at),
    MEMBER(PYSSIZET, loader_at),     MEMBER(PYSSIZET, iterator),   MEMBER(PYSSIZET, optimizer),
    MEMBER(PYSSIZET, ahead),         MEMBER(OBJECT_EX, sizes),     MEMBER(OBJECT_EX, size_of),
    MEMBER(OBJECT_EX, unused),       MEMBER(BOOL, has_backward),   MEMBER(BOOL, has_stepped),
    MEMBER(DOUBLE, mark),            MEMBER(DOUBLE, wait_mark),    MEMBER(DOUBLE, own_sec),
    MEMBER(DOUBLE, step_mark),       MEMBER(DOUBLE, slow_sec),     MEMBER(DOUBLE, at_step_loader),
    MEMBER(DOUBLE, at_step_wait),    MEMBER(DOUBLE, at_step_optimizer), MEMBER(LONGLONG, n_fetched),
    MEMBER(LONGLONG, n_samples),     MEMBER(LONGLONG, n_steps),    MEMBER(OBJECT_EX, waited),
    {NULL, 0, 0, 0, NULL},
};

PyTypeObject TallyType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "hpcprof.native._timer.StepTally",
    .tp_basicsize = sizeof(Tally),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = tally_new,
    .tp_dealloc = tally_free,
    .tp_methods = methods,
    .tp_members = members,
};
