/* What the wrappers know of --trace. */
#pragma once

#include "probe.h"

#pragma GCC visibility push(hidden)

extern int is_tracing;

void start_trace(void);
/* Make the call through `count`, which is its kind, and record it. */
int trace_call(kind *count, const struct route *route, const word *args, word caller);

#pragma GCC visibility pop
