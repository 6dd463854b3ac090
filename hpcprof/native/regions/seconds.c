/* Turning the ledger's units into seconds. */
#include "timer.h"

int in_cycles;
static uint64_t first_cycles, first_ns;

void clock_read_pair(uint64_t *cycles, uint64_t *ns)
{
    /* The narrowest of a few tries, as the process may be descheduled between two readings. */
    uint64_t narrowest = UINT64_MAX;
    *cycles = *ns = 0;
    for (int i = 0; i < 5; i++) {
        uint64_t before = clock_cycles(), now = clock_ns(CLOCK_MONOTONIC);
        uint64_t width = clock_cycles() - before;
        if (width < narrowest)
            narrowest = width, *cycles = before + width / 2, *ns = now;
    }
}

void clock_start(void)
{
    in_cycles = clock_cycles_are_sound();
    clock_read_pair(&first_cycles, &first_ns);
}

/* No calibration at start-up: the rate is taken over a longer time than any that it converts. */
double clock_seconds(uint64_t units)
{
    static double sec_per_cycle;
    static int settled;
    if (!in_cycles || !units)
        return (double)units * 1e-9;
    if (!settled) {
        uint64_t cycles, ns;
        clock_read_pair(&cycles, &ns);
        sec_per_cycle = (double)(ns - first_ns) * 1e-9 / (double)(cycles - first_cycles);
        settled = ns - first_ns > 500000000; /* good to 1e-7 by then */
    }
    return (double)units * sec_per_cycle;
}
