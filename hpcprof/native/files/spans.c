/* Noting which file the main thread was at, at the instants that all ranks share. */
#include "count.h"

#include "../core/instants.h"

/* For a call that has just ended. */
void note_file_span(unsigned file, uint64_t time)
{
    static struct metronome metronome;
    static uint64_t due;
    uint64_t end = clock_now(use_cycles);
    if (end < due)
        return;
    if (!metronome.first.ns) { /* the clocks' ratio takes a second reading */
        metronome.first = read_clocks(use_cycles);
    } else if (metronome_ask(&metronome, use_cycles, end, &due)) {
        uint64_t number = __atomic_fetch_add(&ledger->n_spans, 1, __ATOMIC_RELAXED);
        ledger->spans[number % MAX_SPANS] = (struct file_span){
            metronome_ns(&metronome, end - time), metronome_ns(&metronome, end), file};
    }
}
