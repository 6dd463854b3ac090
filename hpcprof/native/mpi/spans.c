/* Noting the call, or the gap before it, that covers an instant. Readers find from these who waited
 * for whom. A few numbered collectives are noted too: they show how the ranks' clocks differ. */
#include "probe.h"

#include "../core/instants.h"

#define LONGEST_POLL_GAP_NS 50000 /* in a longer one, the thread does something else */
#define MEETING_BITS 5            /* 16 meetings each time that a group's count doubles */

static struct metronome metronome;

void start_spans(void)
{
    metronome = (struct metronome){.first = read_clocks(use_cycles)};
}

/* A collective's number, rounded down to that of a meeting. Every member rounds alike. */
uint64_t take_meeting(struct tally *tally)
{
    int extra = 64 - __builtin_clzll(tally->number) - MEETING_BITS;
    uint64_t step = extra > 0 ? 1ull << extra : 1, meeting = tally->number / step * step;
    tally->next_meeting = meeting + step;
    return meeting;
}

/* The record still tells when the call before this one ended. */
void note_span(struct thread *thread, uint64_t start, uint64_t end)
{
    struct mpi_ledger *ledger = thread->ledger;
    const struct thread_record *record = thread->record;
    uint64_t meeting = thread->meeting;
    thread->meeting = 0;
    if (record != ledger->threads) { /* only the first thread to call MPI is followed */
        thread->due = UINT64_MAX;
        return;
    }
    int saved_errno = errno;
    int has_instant = metronome_ask(&metronome, use_cycles, end, &thread->due);
    errno = saved_errno;
    if (!has_instant && !meeting)
        return;
    uint64_t before = record->returned_at > record->poll_at ? record->returned_at : record->poll_at;
    struct span_record span = {
        .gap_ns = metronome_ns(&metronome, before ? before : ledger->status.running_at),
        .start_ns = metronome_ns(&metronome, start),
        .end_ns = metronome_ns(&metronome, end),
        .to_wall_ns = metronome.latest.to_wall_ns,
        .group = record->group,
        .number = record->number,
        .gap_messages = thread->gap_messages,
        .messages = record->messages,
        .meeting = meeting,
        .site = (uint32_t)record->site,
        .peer = (int32_t)record->peer,
        .posted = record->posted,
    };
    if (record->polling_since && span.start_ns - span.gap_ns < LONGEST_POLL_GAP_NS)
        span.start_ns = metronome_ns(&metronome, record->polling_since);
    ledger->spans[ledger->status.n_spans % MAX_SPANS] = span;
    PUBLISH(ledger->status.n_spans, ledger->status.n_spans + 1);
}
