/* Whether the sampled thread sleeps, from its state in /proc. Only the sampling thread calls these. */
#pragma once

#include "tree.h"

#include <fcntl.h>

#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#define UNSHARE_DESCRIPTORS 2 /* CLOSE_RANGE_UNSHARE, from Linux 5.9 */
#define HIGH_DESCRIPTOR 512

/* These are raw system calls, so that the file probe does not count them. */
static int open_state(uint64_t thread_id)
{
    /* With a table of descriptors of its own, this thread takes no number from the program. */
    int is_private = !syscall(SYS_close_range, 0u, ~0u, UNSHARE_DESCRIPTORS);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%llu/stat", (unsigned long long)thread_id);
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (is_private || fd < 0)
        return fd;
    int high = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
    syscall(SYS_close, fd);
    return high;
}

/* A sighting's flags. If the program has closed the descriptor or reused it, it is given up. */
static uint16_t read_state(int *fd, uint64_t thread_id)
{
    char text[48] = ""; /* the id, a name of at most 15 bytes in brackets, and the state */
    const char *end = NULL;
    if (*fd >= 0 && syscall(SYS_pread64, *fd, text, sizeof text - 3, 0l) > 0)
        end = strrchr(text, ')');
    if (!end || strtoull(text, NULL, 10) != thread_id) {
        *fd = -1;
        return SEEN_NO_STATE;
    }
    return end[2] == 'R' ? 0 : end[2] == 'D' || end[2] == 'I' ? SEEN_BLOCKED : SEEN_ASLEEP;
}

static void close_state(int fd, uint64_t thread_id)
{
    if (read_state(&fd, thread_id) != SEEN_NO_STATE)
        syscall(SYS_close, fd);
}
