/* Where a process that keeps growing takes its new memory.
 *
 * The first touch of a page is a page fault. While a process sets new highs, and only then, a few of
 * its faults are sampled with their stacks. Many pages are soon given back, so a sample is held for
 * a while, and counts only if its page is in memory each time that we look.
 */
#include "ring.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#define MAX_WATCHES 8 /* threads */
#define MAX_HELD 512
#define RING_BYTES (64 << 10)
#define LEAST_RISE_BYTES (1 << 20)
#define FIRST_PERIOD 61   /* faults; periods are odd, so as not to fall in step with arrays */
#define FEW_SAMPLES 32    /* in a tick; with each such number, the period is trebled */
#define RECHECKED 24      /* of the latest samples, at each new one */
#define LEAST_LOOK_NS 13000000
#define MOST_LOOK_NS 500000000
#define HELD_LOOKS 19     /* at the least; a sample stays until the first tick after them */
#define YOUNG_NS 10000000000ull
#define FRESH_NS 300000

struct watch {
    struct ring ring; /* first, so that its address is the watch's */
    pid_t pid, tid;
    int pagemap, n_samples;
    uint64_t period;
};

struct fault_record {
    struct perf_event_header header;
    uint64_t at_ns, address, abi, registers[N_REGISTERS], room;
    uint8_t stack[COPIED_STACK_BYTES + 8];
};

struct held {
    struct watch *watch;
    uint64_t address, at_ns, bytes;
    uint16_t depth, frames[MAX_SAMPLE_FRAMES];
};

static struct watch watches[MAX_WATCHES];
static struct held *held[MAX_HELD];
static int n_held;

/* The time from one look at the young samples to the next. Each is a wake-up, so they thin out. */
static uint64_t look_ns(void)
{
    uint64_t age_ns = threads_age_ns(), more_ns = age_ns > YOUNG_NS ? (age_ns - YOUNG_NS) / 200 : 0;
    return LEAST_LOOK_NS + (more_ns < MOST_LOOK_NS ? more_ns : MOST_LOOK_NS);
}

/* Resident or swapped out, and neither of a file nor shared. */
static int is_still_private(const struct held *sample)
{
    uint64_t entry;
    off_t at = (off_t)(sample->address / page_bytes() * sizeof entry);
    return sample->watch->ring.control &&
           pread(sample->watch->pagemap, &entry, sizeof entry, at) == sizeof entry &&
           entry >> 62 && !(entry >> 61 & 1);
}

/* From the `first` on: drop those whose pages are gone, and tell of those from before `ripe_ns`. */
static void sift(int first, uint64_t ripe_ns)
{
    int n_kept = first;
    uint64_t settled_ns = now_ns() - FRESH_NS; /* a sample is taken before its page is there */
    for (int i = first; i < n_held; i++) {
        struct held *sample = held[i];
        int is_there = sample->at_ns > settled_ns || is_still_private(sample);
        if (is_there && sample->at_ns >= ripe_ns) {
            held[n_kept++] = sample;
            continue;
        }
        int64_t head[] = {sample->watch->pid, (int64_t)sample->bytes};
        if (is_there)
            tell(KEPT_PAGES, head, sizeof head, sample->frames, 2u * sample->depth);
        free(sample);
    }
    n_held = n_kept;
}

static void set_period(struct watch *watch, uint64_t period)
{
    if (!ioctl(watch->ring.fd, PERF_EVENT_IOC_PERIOD, &period))
        watch->period = period;
}

static void hold(struct watch *watch, const struct fault_record *record)
{
    uint64_t stack_bytes;
    memcpy(&stack_bytes, record->stack + record->room, sizeof stack_bytes);
    int is_fresh = now_ns() - record->at_ns < FRESH_NS;
    struct sample sample = {process_of(watch->pid), watch->tid, record->at_ns, 0,
                            {{ALL_REGISTERS, {0}}, record->stack, stack_bytes, is_fresh}};
    for (int i = 0; i < N_REGISTERS; i++)
        sample.snapshot.registers.value[(int)DWARF_NUMBER(i)] = record->registers[i];
    struct held *new = sample.process && n_held < MAX_HELD ? malloc(sizeof *new) : NULL;
    if (!new)
        return;
    uint64_t bytes = watch->period * page_bytes();
    *new = (struct held){watch, record->address, record->at_ns, bytes, 0, {0}};
    new->depth = frames_of(&sample, new->frames, NULL);
    sift(n_held > RECHECKED ? n_held - RECHECKED : 0, 0);
    held[n_held++] = new;
}

static void unwatch(struct watch *watch)
{
    ring_close(&watch->ring);
    close(watch->pagemap);
    for (int i = 0; i < n_held; i++) /* so that `sift` drops even the latest */
        if (held[i]->watch == watch)
            held[i]->at_ns = 0;
    sift(0, 0);
}

void growth_serve(const struct epoll_event *event)
{
    static struct fault_record spare;
    struct watch *watch = event->data.ptr;
    const struct perf_event_header *header;
    while ((header = ring_oldest(&watch->ring, &spare, sizeof spare))) {
        if (header->type == PERF_RECORD_SAMPLE && header->size > COPIED_STACK_BYTES) {
            hold(watch, (const void *)header);
            if (++watch->n_samples % FEW_SAMPLES == 0)
                set_period(watch, 3 * watch->period);
        }
        ring_release(&watch->ring, header);
    }
    if (event->events & (EPOLLHUP | EPOLLERR))
        unwatch(watch);
}

static void watch_thread(pid_t pid, pid_t tid, int epoll)
{
    struct watch *watch = NULL;
    for (struct watch *other = watches; other < watches + MAX_WATCHES; other++)
        if (!other->ring.control)
            watch = other;
        else if (other->tid == tid)
            return;
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/pagemap", pid);
    int pagemap = watch ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (pagemap < 0)
        return;
    *watch = (struct watch){.pid = pid, .tid = tid, .pagemap = pagemap, .period = FIRST_PERIOD};
    struct perf_event_attr event = {
        .config = PERF_COUNT_SW_PAGE_FAULTS,
        .sample_period = watch->period,
        .sample_type =
            PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
        .sample_regs_user = SAMPLED_REGISTERS,
        .sample_stack_user = COPIED_STACK_BYTES,
        .wakeup_events = 1,
    };
    struct status before = status; /* its errors are about the samples of time */
    if (!ring_open(&watch->ring, event, tid, RING_BYTES, epoll))
        close(pagemap);
    status = before;
}

static uint64_t private_bytes(pid_t pid)
{
    char path[32];
    unsigned long resident = 0, not_private = 0;
    snprintf(path, sizeof path, "/proc/%d/statm", pid);
    FILE *file = fopen(path, "re");
    int is_read = file && fscanf(file, "%*u %lu %lu", &resident, &not_private) == 2;
    if (file)
        fclose(file);
    return is_read && resident > not_private ? (resident - not_private) * page_bytes() : 0;
}

/* Tell of each process that has set a new high, and watch it for thrice as long as that took. A size
 * that only wavers sets a high now and then too, but after waits that are much of the run. */
static void follow_size(struct process *process, int epoll, uint64_t now)
{
    uint64_t bytes = process->is_left_out ? 0 : private_bytes(process->pid);
    if (bytes < process->high_bytes + LEAST_RISE_BYTES)
        return;
    uint64_t wait_ns = now - process->high_at_ns, age_ns = threads_age_ns();
    if (process->high_bytes && (age_ns < YOUNG_NS || wait_ns < age_ns / 4))
        process->watched_until_ns = now + 3 * wait_ns;
    process->high_bytes = bytes;
    process->high_at_ns = now;
    tell(NEW_HIGH, (int64_t[]){process->pid, (int64_t)bytes}, 2 * sizeof(int64_t), NULL, 0);
    pid_t tids[MAX_WATCHES / 2];
    if (process->watched_until_ns > now)
        for (int n = threads_at_work(process, tids, COUNT_OF(tids)); n--;)
            watch_thread(process->pid, tids[n], epoll);
}

/* Scratch memory is there whenever a fault is sampled, so young samples are looked at in between
 * too. Gives the milliseconds until the next look, or -1 if none is due. */
int growth_look(void)
{
    static uint64_t looked_ns;
    if (!n_held)
        return -1;
    uint64_t now = now_ns(), pause_ns = look_ns();
    int first = n_held;
    while (first && n_held - first < 2 * RECHECKED &&
           held[first - 1]->at_ns + HELD_LOOKS * pause_ns > now)
        first--;
    if (first == n_held)
        return -1;
    if (now - looked_ns >= pause_ns) {
        looked_ns = now;
        sift(first, 0);
    }
    return (int)(pause_ns / 1000000) + 1;
}

void growth_tick(int epoll)
{
    uint64_t now = now_ns();
    sift(0, now - HELD_LOOKS * look_ns());
    for (struct watch *watch = watches; watch < watches + MAX_WATCHES; watch++) {
        struct process *process = watch->ring.control ? process_of(watch->pid) : NULL;
        if (process && process->watched_until_ns < now)
            unwatch(watch);
        else if (process && watch->n_samples < FEW_SAMPLES && watch->period > 1)
            set_period(watch, watch->period / 3 | 1);
        watch->n_samples = 0;
    }
    for (struct process *process = processes; process; process = process->next)
        follow_size(process, epoll, now);
}
