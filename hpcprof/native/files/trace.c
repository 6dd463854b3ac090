/* File calls under --trace. Each is recorded once it has returned, when its file is known. */
#include "../core/trace.h"
#include "probe.h"

int is_tracing;

void start_trace(void)
{
    is_tracing = trace_open();
}

void trace_file_call(unsigned file, enum operation operation, uint64_t time, uint64_t bytes)
{
    if (operation == OP_MPI) /* the MPI probe records that call */
        return;
    uint64_t end = time ? self.ended_at : trace_now(), start = time ? self.started_at : end;
    if (trace_overlaps(start, end))
        trace_add(RECORD_FILE, operation, start, end, bytes, (int)file);
}
