/* Estimating the time in polls from the few that are timed. */
#include "probe.h"

#define SPACING_NS 4000       /* timing one poll in this long costs under 1% */
#define PAUSE_SPACINGS 50     /* a longer gap may mean that the thread lost its core */
#define ALWAYS_TIMED 64       /* at each site, so that a few polls are timed exactly */
#define MOST_SKIPPED 128
#define WHOLE_SHARE 256

static uint64_t spacing; /* SPACING_NS in the ledger's units */

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

void start_polls(void)
{
    spacing = UINT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) { /* the shortest was not interrupted */
        uint64_t began = clock_now(use_cycles), until = clock_ns(CLOCK_MONOTONIC) + SPACING_NS;
        while (clock_ns(CLOCK_MONOTONIC) < until)
            continue;
        spacing = least(spacing, clock_now(use_cycles) - began);
    }
}

/* The time since the last such question in which the thread was ready but had no core. If it has
 * slept meanwhile, that cannot be told, and the answer is 0. */
static uint64_t time_without_core(struct thread *thread, uint64_t now)
{
    struct rusage usage;
    if (getrusage(RUSAGE_THREAD, &usage))
        return 0;
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t off_ns = clock_ns(CLOCK_MONOTONIC) - cpu_ns;
    int64_t lost_ns = usage.ru_nvcsw == thread->sleeps ? (int64_t)(off_ns - thread->off_ns) : 0;
    thread->asked_at = now;
    thread->off_ns = off_ns;
    thread->sleeps = usage.ru_nvcsw;
    return lost_ns > 0 ? (uint64_t)lost_ns / SPACING_NS * spacing : 0;
}

/* A timed poll stands for those skipped before it. But on a crowded node most of a loop's time is
 * spent off the core, in a few long pauses that a sample would miss or count a hundredfold. These
 * are measured instead, and divided between polling and working as the rest of the loop is. */
static uint64_t time_of_skipped(struct thread *thread, struct site *site, uint64_t took,
                                uint64_t end)
{
    uint64_t since = thread->record->polling_since, pause = PAUSE_SPACINGS * spacing, lost = 0;
    if (since && thread->asked_at < since && end - since > pause)
        time_without_core(thread, end);
    else if (since && end - thread->record->poll_at > pause)
        lost = time_without_core(thread, end);
    if (took > pause && lost > took / 2) { /* the timed poll itself was interrupted */
        lost -= least(lost, took);
        took = 0;
    }
    return took * site->skipped + lost * site->share / WHOLE_SHARE;
}

/* The time to count for a timed poll and for those that it stands for. Chooses the next one. */
uint64_t sample_poll(struct thread *thread, struct site *site, uint64_t start, uint64_t end)
{
    struct thread_record *record = thread->record;
    uint64_t time = end - start;
    /* An estimate never exceeds the time not yet accounted for in this run of polls. */
    int64_t room = (int64_t)(start - site->run_at - (record->wait - site->run_wait));
    if (site->skipped && room > 0)
        time += least(time_of_skipped(thread, site, time, end), (uint64_t)room);
    if (!record->polling_since || site->run_at < record->polling_since) {
        site->run_at = end;
        site->run_wait = record->wait + time;
    }

    /* Slow polls are all timed. The gap is random, so as not to keep step with a loop. */
    uint64_t period = (end - site->timed_at) / (site->skipped + 1u) + 1;
    if (site->skipped && period < spacing)
        site->share = (uint32_t)least((end - start) * WHOLE_SHARE / period, WHOLE_SHARE);
    uint64_t most = site->record->counts < ALWAYS_TIMED ? 0 : MOST_SKIPPED;
    most = least(most, 2 * spacing / period);
    thread->random = thread->random * 1664525u + 1013904223u;
    site->skip = site->skipped = (uint32_t)((thread->random >> 16) * (most + 1) >> 16);
    site->timed_at = record->poll_at = end;
    if (!record->polling_since)
        record->polling_since = start;
    return time;
}
