/* The Python frames of any thread of any process that runs this version of CPython. */
#define Py_BUILD_CORE_MODULE
#include <Python.h>

#include "sampler.h"

#if PY_VERSION_HEX < 0x030f0000
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#undef Py_BUILD_CORE

#include "../stacks/paths.h"

#define MAX_PYTHON_THREADS 1024

struct python {
    struct peeked types;
    const char *runtime; /* none in another version */
    PyThreadState *latest;
    struct function loop; /* the interpreter's, which runs bytecode */
};

static struct paths paths;

void python_begin(const char *own_directory, const char *library_directory)
{
    paths_begin(&paths, own_directory, library_directory);
}

/* The frame's number stands where the line would. */
static struct site name_site(const char *function, const char *file, uint32_t line)
{
    return (struct site){NO_TEXT, NO_TEXT, python_frame(function, file, line)};
}

static const char *exported(const struct mapping *mapping, const char *name)
{
    uint64_t address = elf_exported(&mapping->library->elf, name);
    return address ? (const char *)(address + mapping->bias) : NULL;
}

/* None until the interpreter's own library has been loaded. */
static struct python *find_python(struct process *process)
{
    for (size_t i = 0; i < process->n_mappings; i++) {
        const struct mapping *code = &process->mappings[i];
        if (!code->library->is_python || !process_code_at(process, code->start) ||
            !exported(code, "PyCode_Type"))
            continue;
        struct python *python = calloc(1, sizeof *python);
        uint64_t loop = elf_exported(&code->library->elf, "_PyEval_EvalFrameDefault");
        unsigned long version = 0;
        process_read(process, (uint64_t)exported(code, "Py_Version"), &version, sizeof version);
        if (python && version >> 16 == PY_VERSION_HEX >> 16)
            *python = (struct python){{process->pid, exported(code, "PyCode_Type"),
                                       exported(code, "PyUnicode_Type"),
                                       exported(code, "PyBytes_Type")},
                                      exported(code, "_PyRuntime"), NULL, {code->library, loop, 0}};
        return python;
    }
    return NULL;
}

static PyThreadState *find_thread(const struct python *python, pid_t tid)
{
    const char *interpreter;
    PyThreadState *address, thread;
    if (!peek(&interpreter, python->runtime + offsetof(_PyRuntimeState, interpreters.main), 8) ||
        !peek(&address, interpreter + offsetof(PyInterpreterState, threads.head), 8))
        return NULL;
    for (int i = 0; i < MAX_PYTHON_THREADS && address; i++, address = thread.next) {
        if (!peek(&thread, address, sizeof thread))
            return NULL;
        if (thread.native_thread_id == (unsigned long)tid)
            return address;
    }
    return NULL;
}

static int read_thread(struct python *python, pid_t tid)
{
    unsigned long latest_tid;
    int n_frames = 0;
    if (python->latest && peek(&latest_tid, &python->latest->native_thread_id, sizeof latest_tid) &&
        latest_tid == (unsigned long)tid)
        n_frames = read_frames(python->latest, paths.frames, MAX_FRAMES);
    PyThreadState *thread = n_frames > 0 ? NULL : find_thread(python, tid);
    if (thread)
        n_frames = read_frames(python->latest = thread, paths.frames, MAX_FRAMES);
    return n_frames;
}

/* Python's frames are read a moment after the sample. They are the callers of its native frames if
 * the interpreter's part of the stack, from its loop down to the call, is still as copied. */
static int is_in_same_call(const struct process *process, const struct snapshot *snapshot,
                           const struct callers *callers)
{
    const struct function *all = callers->functions, loop = process->python->loop;
    int outer = 0;
    while (outer + 1 < callers->depth &&
           (all[outer].library != loop.library || all[outer].start != loop.start))
        outer++;
    int inner = outer;
    while (inner && all[inner - 1].library == loop.library)
        inner--;
    if (!inner || outer + 1 == callers->depth)
        return snapshot->is_fresh;
    uint8_t live[4096];
    uint64_t start = all[inner].sp - 8, bytes = all[outer + 1].sp - start;
    uint64_t above = start - snapshot->registers.value[SP];
    if (bytes > sizeof live || above > snapshot->stack_bytes ||
        above + bytes > snapshot->stack_bytes)
        return snapshot->is_fresh;
    return process_read(process, start, live, bytes) == bytes &&
           !memcmp(live, snapshot->stack + above, bytes);
}

/* Gives how many there are, the outermost first. None if they cannot be read. */
int python_frames(const struct sample *sample, const struct callers *callers, uint16_t *frames)
{
    struct process *process = sample->process;
    if (process->is_python && !process->python)
        process->python = find_python(process);
    if (!process->python || !process->python->runtime)
        return 0;
    if (peeked.pid != process->pid) /* a fork has other code at the same addresses */
        memset(paths.last_at_depth, 0, sizeof paths.last_at_depth);
    peeked = process->python->types;
    struct site here;
    /* Before and after, as a quick loop soon comes round to the same call again. */
    int is_same = is_in_same_call(process, &sample->snapshot, callers);
    int n_frames = read_thread(process->python, sample->tid);
    is_same = is_same && is_in_same_call(process, &sample->snapshot, callers);
    int depth = n_frames > 0 ? make_path(&paths, n_frames, &here) : -1;
    if (!is_same)
        *frames++ = NO_FRAME;
    for (int i = 0; i < depth; i++) {
        struct site site = paths.path[i];
        frames[i] = site.function == NO_TEXT       ? (uint16_t)site.line
                    : site.function == IMPORT_TEXT ? IMPORT_FRAME
                                                   : FOLDED_FRAME;
    }
    if (!depth)
        frames[depth++] = OWN_FRAME;
    return depth < 0 ? 0 : depth + !is_same;
}
#else
void python_begin(const char *Py_UNUSED(own), const char *Py_UNUSED(library)) {}
int python_frames(const struct sample *Py_UNUSED(sample), const struct callers *Py_UNUSED(callers),
                  uint16_t *Py_UNUSED(frames))
{
    return 0;
}
#endif
