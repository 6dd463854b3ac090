/* A thread at one moment: its registers and the top of its stack. */
#pragma once

#include <stdint.h>

/* Registers go by their DWARF numbers. KEPT are those that a function keeps for its caller. */
#if defined(__aarch64__)
enum { RETURN_REGISTER = 30, SP = 31, PC = 32, N_REGISTERS = 33, N_KEPT = 12 };
#define KEPT_REGISTERS 0x7ff80000ull
#else
enum { RETURN_REGISTER = 16, SP = 7, PC = 16, N_REGISTERS = 17, N_KEPT = 7 };
#define KEPT_REGISTERS 0x1f048ull
#endif
#define BIT(n) (1ull << (n))
#define ALL_REGISTERS (BIT(N_REGISTERS) - 1)
#define COPIED_STACK_BYTES 16384

struct registers {
    uint64_t known; /* a bit for each */
    uint64_t value[N_REGISTERS];
};

/* What the timer-signal sampler sends to the abstract socket that this variable names. The top of
 * the stack follows it. */
#define SAMPLER_ADDRESS_VARIABLE "HPCPROF_SAMPLER"
struct signalled {
    uint64_t started_ns; /* of the program in this process: it changes with exec */
    uint64_t at_ns, cpu_ns;
    int64_t tid;
    struct registers registers;
};

/* The CPU time from one sample of a thread to the next. It is 2 ms at first, 0.1 s after a minute,
 * and 1 s after three hours. It is never round, so as not to keep in step with a loop. */
static inline uint64_t period_ns_at(uint64_t elapsed_ns)
{
    double sec = (double)elapsed_ns / 1e9, period = 0.1 * sec * sec * sec / (60 * 60 * 60);
    period = sec > 1000 ? sec / 10000 : sec > 60 ? 0.1 : period > sec / 4000 ? period : sec / 4000;
    period = period < 0.002 ? 0.002 : period > 1 ? 1 : period;
    return (uint64_t)(period * 1.0137e9);
}
