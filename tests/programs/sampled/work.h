/* Arithmetic for so much of the calling thread's CPU time, whatever the machine's load. */
#include <time.h>

static inline double cpu_sec(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) void work(double seconds)
{
    volatile double sum = 0;
    for (double until = cpu_sec() + seconds; cpu_sec() < until;)
        for (int i = 0; i < 20000; i++)
            sum += i;
}

/* A function of its own, which no compiler merges with another or leaves by a jump. */
#define FUNCTION __attribute__((noipa, optimize("no-optimize-sibling-calls")))
