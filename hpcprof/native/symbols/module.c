/* What the name server needs in C. A symbol table may have half a million entries. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dlfcn.h>
#include <sys/prctl.h>

#include "lookup.h"

static PyObject *functions_at(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer file, addresses;
    int is_dynamic;
    if (!PyArg_ParseTuple(args, "y*py*", &file, &is_dynamic, &addresses))
        return NULL;
    size_t count = (size_t)addresses.len / sizeof(uint64_t);
    const char **names = PyMem_Calloc(count + 1, sizeof *names);
    PyObject *found = names ? PyList_New((Py_ssize_t)count) : PyErr_NoMemory();
    struct elf_file elf = elf_file_of(file.buf, (uint64_t)file.len);
    if (found)
        find_functions(&elf, is_dynamic ? SHT_DYNSYM : SHT_SYMTAB, addresses.buf, count, names);
    for (size_t i = 0; found && i < count; i++) {
        PyObject *name = PyBytes_FromString(names[i] ? names[i] : "");
        if (name)
            PyList_SET_ITEM(found, (Py_ssize_t)i, name);
        else
            Py_CLEAR(found);
    }
    PyMem_Free(names);
    PyBuffer_Release(&file);
    PyBuffer_Release(&addresses);
    return found;
}

static PyObject *demangle(PyObject *Py_UNUSED(module), PyObject *args)
{
    static char *(*of_runtime)(const char *, char *, size_t *, int *);
    const char *symbol;
    if (!PyArg_ParseTuple(args, "s", &symbol))
        return NULL;
    void *runtime = of_runtime ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY);
    if (runtime)
        of_runtime = dlsym(runtime, "__cxa_demangle");
    char *name = of_runtime ? of_runtime(symbol, NULL, NULL, NULL) : NULL;
    PyObject *text = PyUnicode_DecodeUTF8(name, name ? (Py_ssize_t)strlen(name) : 0, "replace");
    free(name);
    return text;
}

static void lower_limit(int kind, rlim_t most)
{
    struct rlimit limit;
    if (!getrlimit(kind, &limit) && most < limit.rlim_cur)
        setrlimit(kind, &(struct rlimit){most, most});
}

static PyObject *limit_self(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned long bytes, cpu_sec;
    if (!PyArg_ParseTuple(args, "kk", &bytes, &cpu_sec))
        return NULL;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!dlsym(RTLD_DEFAULT, "__asan_init")) /* it has reserved terabytes, and would die here */
        lower_limit(RLIMIT_AS, bytes);
    lower_limit(RLIMIT_CPU, cpu_sec);
    lower_limit(RLIMIT_CORE, 0);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"functions_at", functions_at, METH_VARARGS, "The symbol that holds each address, or b''."},
    {"demangle", demangle, METH_VARARGS, "A C++ symbol as its source has it, or ''."},
    {"limit_self", limit_self, METH_VARARGS, "Bound this process, and end it with its parent."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_symbols", .m_size = -1,
                                    .m_methods = functions};

PyMODINIT_FUNC PyInit__symbols(void)
{
    PyObject *made = PyModule_Create(&module);
#ifdef Py_GIL_DISABLED
    if (made)
        PyUnstable_Module_SetGIL(made, Py_MOD_GIL_NOT_USED);
#endif
    return made;
}
