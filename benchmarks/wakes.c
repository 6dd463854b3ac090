/* The least that a sampling thread can cost: it wakes as the stack sampler does, and reads nothing.
 *
 * Usage: wakes SECONDS. Prints the microseconds of CPU time for each wake-up.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void *keep_waking(void *text)
{
    double start = seconds(CLOCK_MONOTONIC), elapsed, n_wakes = 0;
    for (; (elapsed = seconds(CLOCK_MONOTONIC) - start) < atof(text); n_wakes++) {
        double pause = elapsed < 0.8 ? 0.002 : elapsed < 40 ? elapsed / 400 : 0.1;
        nanosleep(&(struct timespec){0, (long)(pause * 1e9)}, NULL);
    }
    printf("%f\n", 1e6 * seconds(CLOCK_THREAD_CPUTIME_ID) / n_wakes);
    exit(0);
}

int main(int count, char **words)
{
    pthread_t thread;
    if (count != 2 || pthread_create(&thread, NULL, keep_waking, words[1]))
        return 1;
    for (;;)
        seconds(CLOCK_MONOTONIC);
}
