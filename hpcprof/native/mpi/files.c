/* MPI-IO calls. Each is counted like any other call, and the file probe ties it to its file. */
#include "probe.h"

#include "../core/files.h"

/* Null unless the file probe is preloaded. */
extern files_mpi_io hpcprof_files_mpi_io __attribute__((weak, visibility("default")));
extern files_mpi_busy hpcprof_files_mpi_busy __attribute__((weak, visibility("default")));

void tell_file_probe(int is_busy)
{
    if (hpcprof_files_mpi_busy)
        hpcprof_files_mpi_busy(is_busy);
}

struct file_call {
    const struct route *route;
    const word *args;
    word caller;
};

static int run(void *data)
{
    const struct file_call *call = data;
    return on_call(call->route, call->args, call->caller);
}

static int tie(struct file_call call, word path, const word *handle)
{
    /* Inside another counted call, this is a tool's PMPI_ call for it. */
    if (!hpcprof_files_mpi_io || (self.thread && self.thread->frame))
        return run(&call);
    return hpcprof_files_mpi_io(run, &call, (const char *)path, handle);
}

int on_file(const struct route *route, const word *args, word caller)
{
    return tie((struct file_call){route, args, caller}, 0, &args[0]);
}

int on_file_open(const struct route *route, const word *args, word caller)
{
    return tie((struct file_call){route, args, caller}, args[1], args[1] ? (word *)args[4] : NULL);
}

int on_file_close(const struct route *route, const word *args, word caller)
{
    return tie((struct file_call){route, args, caller}, 0, (const word *)args[0]);
}

int on_file_delete(const struct route *route, const word *args, word caller)
{
    return tie((struct file_call){route, args, caller}, args[0], NULL);
}
