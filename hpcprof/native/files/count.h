/* The steps of counting a call. None of them changes errno. */
#pragma once

#include "probe.h"

/* A timed call in progress. Nothing has to be undone if it is cancelled or never returns. */
struct timing {
    uint64_t start, time_before; /* the recorder reads these two: see `frame` in the slot */
    struct slot *slot;
    int is_inner;
};

INLINE struct slot *own_slot(void)
{
    struct slot *slot = self.slot;
    return likely(slot && slot->who == self.who) ? slot : claim_slot();
}

/* The path is only pointed at: until the kernel has accepted it, it may be a bad address. */
INLINE void begin(struct timing *timing, enum operation operation, unsigned file, int fd,
                  const char *path)
{
    struct slot *slot = timing->slot = own_slot();
    self.last_count = 0;
    timing->time_before = self.time;
    timing->start = clock_now(use_cycles);
    /* The slot goes on showing the outer call: that of MPI-IO, say, or one that a signal broke. */
    if ((timing->is_inner = unlikely(slot->since && slot->frame > (word)timing)))
        return;
    slot->frame = (word)timing;
    slot->path = (word)path;
    slot->fd = fd;
    slot->file = (uint16_t)file;
    slot->operation = (uint8_t)operation;
    PUBLISH(slot->since, timing->start);
}

/* The call's time, without that of counted calls inside it. */
INLINE uint64_t end(const struct timing *timing)
{
    int64_t time = (int64_t)(clock_now(use_cycles) - timing->start);
    if (unlikely(is_tracing))
        self.started_at = timing->start, self.ended_at = timing->start + (uint64_t)time;
    if (likely(!timing->is_inner))
        timing->slot->since = 0;
    time -= (int64_t)(self.time - timing->time_before);
    if (unlikely(time < 0)) /* moved to a core whose counter is a little behind */
        time = 0;
    timing->slot->time = self.time += (uint64_t)time;
    return (uint64_t)time;
}

#define LEAST_SPAN 4096 /* a few microseconds at most; a shorter call is not worth a look */
void note_file_span(unsigned file, uint64_t time) __attribute__((visibility("hidden")));

/* Returns 0 if the call has been counted already: a neighbour may make its open out of openat,
 * which comes through here again. */
INLINE int note_call(unsigned file, enum operation operation, uint64_t time)
{
    if (unlikely(time > LEAST_SPAN) && self.is_main)
        note_file_span(file, time);
    if (region_now)
        add_to_region(file, time);
    if (likely(!has_neighbour))
        return 1;
    uint32_t count = file << 8 | operation, last = self.last_count;
    self.last_count = count;
    return count != last;
}

/* For a call other than a read or a write. Returns what note_call does. */
INLINE int add_time(unsigned file, enum operation operation, uint64_t time)
{
    unsigned timed_as = operation == OP_OPEN ? OP_META : operation;
    ADD(ledger->totals[file].time[timed_as - OP_SYNC][self.is_main], time);
    int is_new = note_call(file, operation, time);
    if (unlikely(is_tracing) && is_new)
        trace_file_call(file, operation, time, 0);
    return is_new;
}

/* One instruction, so that a signal handler cannot come between the load and the store. */
INLINE void add(uint64_t *counter, uint64_t amount, int is_owner)
{
#if defined(__x86_64__)
    if (likely(is_owner))
        __asm__("addq %1, %0" : "+m"(*counter) : "er"(amount));
    else
#endif
        ADD(*counter, amount);
    (void)is_owner;
}

INLINE void count_bytes(unsigned file, enum operation operation, uint64_t time, int64_t result)
{
    uint64_t bytes = result > 0 ? (uint64_t)result : 0;
    if (file <= NOT_A_FILE) {
        ADD(own_slot()->other_bytes[operation], bytes);
        return;
    }
    struct totals *totals = &ledger->totals[file];
    if (unlikely(!totals->owner))
        SWAP(totals->owner, &(uint64_t){0}, self.who);
    int is_owner = self.who && totals->owner == self.who;
    struct transfers *transfers = &totals->transfers[is_owner][operation];
    add(&transfers->time[self.is_main], time, is_owner);
    if (note_call(file, operation, time)) {
        unsigned bin = bytes ? (unsigned)(63 - __builtin_clzll(bytes | 8)) / 3 : 0;
        add(&transfers->sizes[bin < SIZE_BINS ? bin : SIZE_BINS - 1], 1, is_owner);
        add(&transfers->bytes, bytes, is_owner);
        if (unlikely(is_tracing))
            trace_file_call(file, operation, time, bytes);
    }
}

INLINE word forward(function *next, const word *a)
{
    return next(a[0], a[1], a[2], a[3], a[4], a[5]);
}

INLINE word timed(function *next, const word *args, enum operation operation, unsigned file,
                  int fd, uint64_t *time)
{
    struct timing timing;
    begin(&timing, operation, file, fd, NULL);
    word result = forward(next, args);
    *time = end(&timing);
    return result;
}

/* A read or a write. */
INLINE word transfer(function *next, const word *args, int fd, enum operation operation)
{
    unsigned file = file_of(fd);
    uint64_t time = 0;
    word result =
        file > NOT_A_FILE ? timed(next, args, operation, file, fd, &time) : forward(next, args);
    count_bytes(file, operation, time, (int64_t)result);
    return result;
}

#define COUNTER(name) (offsetof(struct totals, name) / sizeof(uint64_t))
#define NO_COUNTER COUNTER(owner)

#pragma GCC visibility push(hidden)
word count_on_file(function *next, const word *args, unsigned file, enum operation operation,
                   size_t counter);
word count_close(function *next, const word *args, int fd);
#pragma GCC visibility pop
