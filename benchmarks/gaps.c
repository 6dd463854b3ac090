/* Reads the clock for two seconds of CPU time, and prints the seconds lost in short interruptions. */
#include <stdio.h>
#include <time.h>

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void)
{
    double lost = 0;
    while (seconds(CLOCK_THREAD_CPUTIME_ID) < 2) {
        double before = seconds(CLOCK_MONOTONIC);
        for (int i = 0; i < 1000000; i++) {
            double now = seconds(CLOCK_MONOTONIC), gap = now - before;
            lost += gap > 1e-6 && gap < 1e-4 ? gap : 0;
            before = now;
        }
    }
    printf("%f\n", lost);
}
