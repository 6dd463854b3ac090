/* The trace ledger, which exists only under --trace. wire/trace_ledger.py is the recorder's side,
 * and store/trace_file.py reads the copy on disk.
 *
 * A rank has one, which its recorder makes and all its processes map. A thread takes a page at a
 * time and fills it with records. Nothing locks or allocates, so a signal handler may add one.
 * Each C part includes this in its own trace.c, and nowhere else.
 */
#pragma once

#include "ledger.h"

#define TRACE_VARIABLE "HPCPROF_TRACE_LEDGER" /* as ledger_find takes it */
#define PAGE_RECORDS 128
#define PAGES_AT_ONCE 32
#define POPULATE_WRITE 23 /* MADV_POPULATE_WRITE; before Linux 5.14 it merely fails */
#define TRACE_TEXT_BYTES (1 << 18)

enum record_kind {
    RECORD_THREAD = 1, /* the first of a page; `start` is pid << 32 | tid */
    RECORD_REGION,     /* `name` is a text; `detail` says whether it is a wait=True region */
    RECORD_MPI,        /* `name` is a text; `amount` the bytes sent; `detail` the peer */
    RECORD_FILE,       /* `name` is the operation; `amount` the bytes; `detail` the file */
    RECORD_SEND,       /* mpi/trace_messages.h explains these three */
    RECORD_RECEIVE,
    RECORD_CANCELLING,
};

/* A record's number is its place in the ledger. It never changes once it has an `end`. */
struct record {
    uint64_t start, end, amount;
    uint32_t what; /* name << 8 | kind; written last */
    int32_t detail;
};

struct trace_ledger {
    struct ledger_header header;
    uint64_t token;
    uint64_t from, to;        /* the span */
    uint64_t full_at;         /* when the last page was taken, or 0 */
    uint64_t is_unmatchable;  /* its messages cannot be numbered */
    uint64_t n_worlds;        /* MPI programs with other ranks, one after another */
    uint64_t from_ns, to_ns;  /* the recorder's own */
    uint64_t n_pages, n_text_bytes; /* taken; may pass their limits */
    char padding[4096 - 144];
    char text[TRACE_TEXT_BYTES]; /* names, each ending in a zero byte; the one at 0 is empty */
};

_Static_assert(sizeof(struct record) * PAGE_RECORDS == 4096, "see store/trace_file.py");
_Static_assert(offsetof(struct trace_ledger, text) == 4096, "see store/trace_file.py");

static struct trace_ledger *trace;
static size_t trace_bytes;
static uint32_t epoch; /* moves on when pages are no longer this process's to fill */
static __thread struct {
    uint32_t next, epoch; /* its next record; at the end of a page, it needs another */
    uint64_t who;
} place __attribute__((tls_model("initial-exec")));

static void next_epoch(void)
{
    epoch++;
}

/* Whether this process is traced. Ask again once it has become a rank, with its own ledger. */
static inline int trace_open(void)
{
    const char *setting = getenv(TRACE_VARIABLE);
    size_t bytes = trace_bytes;
    struct trace_ledger *found = setting ? ledger_find(setting, &bytes) : NULL;
    if (found && trace && found->token == trace->token) {
        syscall(SYS_munmap, found, bytes);
    } else if (found) {
        if (!trace)
            pthread_atfork(NULL, NULL, next_epoch);
        trace_bytes = bytes;
        trace = found; /* an earlier one stays mapped, as other threads may be writing to it */
        next_epoch();
    }
    return found != NULL;
}

INLINE uint64_t trace_now(void)
{
    return clock_now((int)trace->header.cycles);
}

INLINE int trace_is_over(uint64_t now)
{
    return now >= trace->to || trace->full_at;
}

INLINE int trace_overlaps(uint64_t start, uint64_t end)
{
    return end >= trace->from && !trace_is_over(start);
}

INLINE struct record *record_at(uint32_t number)
{
    return (struct record *)trace + number;
}

static __attribute__((noinline)) uint32_t take_page(void)
{
    uint64_t page = __atomic_fetch_add(&trace->n_pages, 1, __ATOMIC_RELAXED);
    uint64_t first = sizeof *trace / sizeof(struct record) + page * PAGE_RECORDS;
    if ((first + PAGE_RECORDS) * sizeof(struct record) > trace_bytes) {
        if (!trace->full_at)
            trace->full_at = trace_now();
        return 0;
    }
    if (page % PAGES_AT_ONCE == 0) { /* cheaper than a fault for each */
        size_t at = first * sizeof(struct record), most = PAGES_AT_ONCE * 4096;
        int error = errno;
        syscall(SYS_madvise, (char *)trace + at, trace_bytes - at < most ? trace_bytes - at : most,
                POPULATE_WRITE);
        errno = error;
    }
    if (place.epoch != epoch)
        place.who = (uint64_t)syscall(SYS_getpid) << 32 | (uint64_t)syscall(SYS_gettid);
    place.epoch = epoch;
    *record_at((uint32_t)first) = (struct record){place.who, 1, 0, RECORD_THREAD, 0};
    return (uint32_t)first + 1;
}

/* Gives the record's number, or 0 if the trace is full. An `end` of 0 is for trace_end to set. */
INLINE uint32_t trace_add(enum record_kind kind, uint32_t name, uint64_t start, uint64_t end,
                          uint64_t amount, int detail)
{
    uint32_t number = place.next;
    if (unlikely(number % PAGE_RECORDS == 0 || place.epoch != epoch) && !(number = take_page()))
        return 0;
    place.next = number + 1;
    struct record *record = record_at(number);
    record->start = start;
    record->amount = amount;
    record->detail = detail;
    PUBLISH(record->what, name << 8 | kind);
    PUBLISH(record->end, end);
    return number;
}

INLINE void trace_end(uint32_t number, uint64_t end)
{
    PUBLISH(record_at(number)->end, end);
}

/* The number by which records refer to a name. Without room, that of the empty one. */
static inline uint32_t trace_name(const char *text, size_t length)
{
    uint64_t at = 1 + __atomic_fetch_add(&trace->n_text_bytes, length + 1, __ATOMIC_RELAXED);
    if (at + length >= TRACE_TEXT_BYTES)
        return 0;
    memcpy(trace->text + at, text, length);
    return (uint32_t)at;
}
