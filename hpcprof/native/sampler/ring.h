/* One perf event on one thread, with the ring that the kernel writes its records into. */
#pragma once

#include <linux/perf_event.h>
#include <sys/epoll.h>

#include "sampler.h"

#if defined(__aarch64__)
#define SAMPLED_REGISTERS ALL_REGISTERS
#define DWARF_NUMBER(i) (i)
#else
#define SAMPLED_REGISTERS 0xff01ffull
#define DWARF_NUMBER(i) "\0\3\2\1\4\5\6\7\20\10\11\12\13\14\15\16\17"[i]
#endif

struct ring {
    struct thread *thread; /* none for the rings of growth.c */
    struct perf_event_mmap_page *control; /* none while it is closed */
    size_t bytes;
    int fd;
};

static inline size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

/* User mode only, which is all that a user without privilege may see. */
static inline int ring_open(struct ring *ring, struct perf_event_attr event, pid_t tid,
                            size_t bytes, int epoll)
{
    event.size = sizeof event;
    event.type = PERF_TYPE_SOFTWARE;
    event.exclude_kernel = event.exclude_hv = event.use_clockid = 1;
    event.clockid = CLOCK_MONOTONIC;
    int fd = (int)syscall(SYS_perf_event_open, &event, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (fd < 0) {
        if (errno != ESRCH)
            status.open_error = errno;
        return 0;
    }
    bytes = bytes < page_bytes() ? page_bytes() : bytes;
    void *memory = mmap(NULL, page_bytes() + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        int error = errno;
        close(fd);
        if ((errno = error) != ENODEV) /* the thread has just ended */
            status.ring_error = error;
        return 0;
    }
    *ring = (struct ring){ring->thread, memory, bytes, fd};
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = ring}});
    return 1;
}

static inline void ring_close(struct ring *ring)
{
    if (ring->control) {
        munmap(ring->control, page_bytes() + ring->bytes);
        close(ring->fd);
    }
    *ring = (struct ring){.thread = ring->thread};
}

/* The oldest record, or none. One that wraps around is put together in `spare`. */
static inline const struct perf_event_header *ring_oldest(const struct ring *ring, void *spare,
                                                          size_t spare_bytes)
{
    struct perf_event_mmap_page *control = ring->control;
    if (!control || __atomic_load_n(&control->data_head, __ATOMIC_ACQUIRE) == control->data_tail)
        return NULL;
    const char *data = (const char *)control + page_bytes();
    size_t at = control->data_tail % ring->bytes, first_bytes = ring->bytes - at;
    const struct perf_event_header *record = (const void *)(data + at);
    if (record->size <= first_bytes)
        return record;
    if (record->size > spare_bytes)
        return NULL;
    memcpy(spare, record, first_bytes);
    memcpy((char *)spare + first_bytes, data, record->size - first_bytes);
    return spare;
}

static inline void ring_release(struct ring *ring, const struct perf_event_header *record)
{
    uint64_t tail = ring->control->data_tail + record->size;
    __atomic_store_n(&ring->control->data_tail, tail, __ATOMIC_RELEASE);
}
