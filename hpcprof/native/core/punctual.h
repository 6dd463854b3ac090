/* For a thread that samples another. */
#pragma once

#include "base.h"

#include <sys/prctl.h>

/* On a busy core a thread may have to wait for the scheduler's tick, which does fall in step with
 * loops. From Linux 6.12, one that asks for a short time slice is let in at once. */
static inline void ask_to_be_punctual(void)
{
    struct { /* the kernel's struct sched_attr, which only the newest C libraries declare */
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } wish;
    if (!syscall(SYS_sched_getattr, 0, &wish, sizeof wish, 0) && wish.policy == SCHED_OTHER) {
        wish.runtime_ns = 100000;
        syscall(SYS_sched_setattr, 0, &wish, 0);
    }
    prctl(PR_SET_TIMERSLACK, 1ul, 0ul, 0ul, 0ul);
}
