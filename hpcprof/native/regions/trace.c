/* Regions under --trace. An entry is recorded as it starts, so that a kill leaves it in the trace.
 * One that started before the span is recorded as it ends. */
#include "timer.h"

#include "../core/trace.h"

int is_tracing;

void trace_start(void)
{
    is_tracing = trace_open() && (int)trace->header.cycles == in_cycles;
}

static uint32_t name_of(uint32_t path)
{
    static uint64_t names[MAX_PATHS]; /* each with the generation of its path */
    if (unlikely(names[path] >> 32 != generation >> 32)) {
        const struct label *label = &ledger->labels[path];
        names[path] = generation | trace_name(label->name, label->length);
    }
    return (uint32_t)names[path];
}

uint64_t trace_enter(uint32_t path, int is_wait, uint64_t now)
{
    uint64_t ticket = (uint64_t)epoch << 32;
    if (trace_overlaps(now, now))
        ticket |= trace_add(RECORD_REGION, name_of(path), now, 0, 0, is_wait);
    return ticket;
}

void trace_leave(uint64_t ticket, uint32_t path, int is_wait, uint64_t start, uint64_t now)
{
    if (ticket >> 32 != epoch) /* it is in the trace of a parent or a launcher */
        return;
    if ((uint32_t)ticket)
        trace_end((uint32_t)ticket, now);
    else if (trace_overlaps(start, now))
        trace_add(RECORD_REGION, name_of(path), start, now, 0, is_wait);
}
