/* Writing to the ring of wire/channel.py. No thread or signal handler of Python's can cut in. */
#include "timer.h"

#include <string.h>

enum { HEAD, TAIL, DROPPED };
enum { WORDS_BYTES = 64 };

/* Gives how many bytes of the ring are then in use. */
static uint64_t append(uint64_t *words, size_t capacity, const char *line, size_t n, size_t reserve)
{
    char *data = (char *)words + WORDS_BYTES;
    uint64_t head = words[HEAD], used = head - __atomic_load_n(&words[TAIL], __ATOMIC_ACQUIRE);
    if (used > capacity || reserve > capacity || used + n + reserve > capacity) {
        words[DROPPED]++;
        return used;
    }
    size_t at = head % capacity, fits = Py_MIN(n, capacity - at);
    memcpy(data + at, line, fits);
    memcpy(data, line + fits, n - fits);
    __atomic_store_n(&words[HEAD], head + n, __ATOMIC_RELEASE); /* the reader sees the line first */
    return used + n;
}

PyObject *ring_write(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t n)
{
    if (n != 3 || !PyBytes_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "ring_write takes a ring, bytes and a reserve");
    size_t reserve = PyLong_AsSize_t(args[2]);
    Py_buffer ring;
    if ((reserve == (size_t)-1 && PyErr_Occurred()) ||
        PyObject_GetBuffer(args[0], &ring, PyBUF_WRITABLE) < 0)
        return NULL;
    PyObject *used = NULL;
    if (ring.len <= WORDS_BYTES)
        PyErr_SetString(PyExc_ValueError, "the ring is too small");
    else
        used = PyLong_FromUnsignedLongLong(ONE_AT_A_TIME(
            append(ring.buf, (size_t)ring.len - WORDS_BYTES, PyBytes_AS_STRING(args[1]),
                   (size_t)PyBytes_GET_SIZE(args[1]), reserve)));
    PyBuffer_Release(&ring);
    return used;
}
