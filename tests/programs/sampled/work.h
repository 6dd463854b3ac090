/* Arithmetic for so much of the calling thread's CPU time, whatever the machine's load. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static inline double cpu_sec(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) void work(double seconds)
{
    volatile double sum = 0;
    int count = seconds > 0.01 ? 200000 : 20000; /* the clock is a system call, which is not sampled */
    for (double until = cpu_sec() + seconds; cpu_sec() < until;)
        for (int i = 0; i < count; i++)
            sum += i;
}

/* If $GO names a file, sleep until it exists. A test makes it once the sampler has started. */
static inline void wait_for_go(void)
{
    while (getenv("GO") && access(getenv("GO"), F_OK))
        usleep(10000);
}

/* A function of its own, which no compiler merges with another or leaves by a jump. */
#define FUNCTION __attribute__((noipa, optimize("no-optimize-sibling-calls")))
