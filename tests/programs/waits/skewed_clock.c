/* Preloaded, it puts the wall clock SKEW_SEC ahead, and has it gain DRIFT seconds a second from
 * the moment DRIFT_FROM_SEC of CLOCK_MONOTONIC. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

static double setting(const char *name) { return getenv(name) ? atof(getenv(name)) : 0; }

int clock_gettime(clockid_t clock, struct timespec *time)
{
    static int (*next)(clockid_t, struct timespec *);
    static double skew_sec, drift, from_sec;
    if (!next) {
        skew_sec = setting("SKEW_SEC"), drift = setting("DRIFT");
        from_sec = setting("DRIFT_FROM_SEC");
        next = dlsym(RTLD_NEXT, "clock_gettime");
    }
    int result = next(clock, time);
    struct timespec steady;
    if (clock == CLOCK_REALTIME && !next(CLOCK_MONOTONIC, &steady)) {
        double ahead_sec = skew_sec + drift * (steady.tv_sec + steady.tv_nsec / 1e9 - from_sec);
        long long ns = time->tv_sec * 1000000000ll + time->tv_nsec + (long long)(ahead_sec * 1e9);
        *time = (struct timespec){ns / 1000000000, ns % 1000000000};
    }
    return result;
}
