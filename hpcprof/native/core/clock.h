/* The clocks: the processor's cycle counter, which is the cheapest, and the kernel's. */
#pragma once

#include "base.h"

static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_cycles(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t value;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(value));
    return value;
#else
    return clock_ns(CLOCK_MONOTONIC);
#endif
}

/* The cycle counter is steady, and the same on all cores, where the kernel itself relies on it. */
static inline int clock_cycles_are_sound(void)
{
    char name[32] = {0};
    int fd = open("/sys/devices/system/clocksource/clocksource0/current_clocksource",
                  O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t length = read(fd, name, sizeof name - 1);
    close(fd);
    return length > 0 && (!strcmp(name, "tsc\n") || !strcmp(name, "arch_sys_counter\n"));
}

/* The time in a ledger's units. `cycles` is the flag in its header. */
static inline uint64_t clock_now(int cycles)
{
    return likely(cycles) ? clock_cycles() : clock_ns(CLOCK_MONOTONIC);
}
