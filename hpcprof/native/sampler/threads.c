/* Following every thread of every process of the rank.
 *
 * A thread has two rings. One takes its samples, and wakes us when it is half full. The other takes
 * its news (a new thread or process, a library, an exec), and wakes us at once.
 */
#include "ring.h"

#include <dirent.h>
#include <sys/ioctl.h>

#define MAX_THREADS 1024
#define NEWS_RING_BYTES (8 << 10)
#define SMALL_RING_BYTES (64 << 10)
#define LARGE_RING_BYTES (256 << 10) /* for the first threads that turn out busy */
#define MAX_LARGE_RINGS 4
#define DEEP_STACK_BYTES (60 << 10) /* copied of a deep stack; a record holds under 64 KiB */
#define FRESH_NS 300000 /* of the thread's CPU time since the sample */

struct thread {
    struct thread *next;
    struct process *process;
    pid_t tid;
    struct ring samples, news;
    uint64_t period_ns, sampled_ns, unplaced_ns;
    int is_prompt; /* each sample wakes us, as it needs the live process: Python, or a deep stack */
    int is_deep, copies_more, has_tried_large_ring;
};

struct sample_record {
    struct perf_event_header header;
    uint64_t at_ns, clock_ns, abi, registers[N_REGISTERS], room;
    uint8_t stack[DEEP_STACK_BYTES + 8]; /* after `room` bytes comes how many of them are filled */
};

struct news_record {
    struct perf_event_header header;
    pid_t pid, tid_or_parent;
    union {
        pid_t new_tid;
        char name[16];
        struct {
            uint64_t start, bytes, offset, device, inode, generation, rights;
            char path[4096 + 16];
        };
    };
};

static struct thread *threads;
static int epoll, n_threads, n_large_rings;
static uint64_t start_ns, all_sampled_ns, follow_debt_ns;

void threads_begin(int poller)
{
    epoll = poller;
    start_ns = now_ns();
}

uint64_t threads_age_ns(void) { return now_ns() - start_ns; }

/* A rank that has mostly waited counts as younger than it is. A young thread's period is shorter,
 * or one that ends soon would never be seen. */
static uint64_t wanted_period_ns(const struct thread *thread)
{
    uint64_t age_ns = threads_age_ns(), least = period_ns_at(0);
    uint64_t full = period_ns_at(age_ns < 2 * all_sampled_ns ? age_ns : 2 * all_sampled_ns);
    if (thread->is_prompt) /* such samples cost more */
        full += full / 2;
    uint64_t period = full / 16 + thread->sampled_ns / 4;
    return period > full ? full : period < least ? least : period;
}

static void close_samples(struct thread *thread)
{
    n_large_rings -= thread->samples.bytes == LARGE_RING_BYTES;
    ring_close(&thread->samples);
}

static int open_samples(struct thread *thread, size_t bytes)
{
    close_samples(thread);
    thread->is_prompt = thread->is_deep || thread->process->is_python;
    thread->copies_more = thread->is_deep && bytes == LARGE_RING_BYTES;
    struct perf_event_attr event = {
        .config = PERF_COUNT_SW_TASK_CLOCK,
        .sample_period = thread->period_ns = wanted_period_ns(thread),
        .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_READ | PERF_SAMPLE_REGS_USER |
                       PERF_SAMPLE_STACK_USER,
        .sample_regs_user = SAMPLED_REGISTERS,
        .sample_stack_user = thread->copies_more ? DEEP_STACK_BYTES : COPIED_STACK_BYTES,
        .wakeup_events = (uint32_t)thread->is_prompt,
    };
    int opened = ring_open(&thread->samples, event, thread->tid, bytes, epoll);
    n_large_rings += thread->samples.bytes == LARGE_RING_BYTES;
    return opened;
}

static int is_fresh(const struct thread *thread, const struct sample_record *record)
{
    uint64_t clock_ns;
    if (!thread->is_prompt || now_ns() - record->at_ns < FRESH_NS)
        return thread->is_prompt;
    return read(thread->samples.fd, &clock_ns, 8) == 8 && clock_ns - record->clock_ns < FRESH_NS;
}

static void take_sample(struct thread *thread, const struct sample_record *record)
{
    uint64_t stack_bytes;
    memcpy(&stack_bytes, record->stack + record->room, sizeof stack_bytes);
    struct sample sample = {thread->process, thread->tid, record->at_ns,
                            thread->period_ns + thread->unplaced_ns,
                            {{ALL_REGISTERS, {0}}, record->stack, stack_bytes,
                             is_fresh(thread, record)}};
    for (int i = 0; i < N_REGISTERS; i++)
        sample.snapshot.registers.value[(int)DWARF_NUMBER(i)] = record->registers[i];
    thread->sampled_ns += sample.cpu_ns;
    all_sampled_ns += sample.cpu_ns;
    thread->unplaced_ns = 0;
    thread->is_deep |= totals_add(&sample);
}

static void drain_samples(struct thread *thread, uint64_t until_ns)
{
    static struct sample_record spare;
    const struct perf_event_header *header;
    while ((header = ring_oldest(&thread->samples, &spare, sizeof spare))) {
        const struct sample_record *record = (const void *)header;
        if (header->type == PERF_RECORD_SAMPLE && header->size > COPIED_STACK_BYTES) {
            if (record->at_ns > until_ns)
                return;
            take_sample(thread, record);
        } else if (header->type == PERF_RECORD_LOST) { /* the next sample stands for those too */
            thread->unplaced_ns += ((const uint64_t *)header)[2] * thread->period_ns;
        }
        ring_release(&thread->samples, header);
    }
}

/* Any change restarts the thread's timer, so changes are few. */
static void drain_and_adjust(struct thread *thread)
{
    uint64_t before_ns = thread->sampled_ns;
    drain_samples(thread, UINT64_MAX);
    if (!thread->samples.control)
        return;
    uint64_t period_ns = wanted_period_ns(thread);
    int can_copy_more = thread->is_deep && thread->samples.bytes == LARGE_RING_BYTES;
    if (thread->is_prompt != (thread->is_deep || thread->process->is_python) ||
        thread->copies_more != can_copy_more) {
        open_samples(thread, thread->samples.bytes);
    } else if (thread->sampled_ns > 8 * thread->period_ns && !thread->has_tried_large_ring &&
               n_large_rings < MAX_LARGE_RINGS) {
        thread->has_tried_large_ring = 1;
        if (!open_samples(thread, LARGE_RING_BYTES))
            open_samples(thread, SMALL_RING_BYTES);
    } else if (thread->sampled_ns > before_ns && period_ns > thread->period_ns * 9 / 8 &&
               !ioctl(thread->samples.fd, PERF_EVENT_IOC_PERIOD, &period_ns)) {
        thread->period_ns = period_ns;
    }
}

static FILE *open_thread_file(const struct thread *thread, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", thread->process->pid, thread->tid, name);
    return fopen(path, "re");
}

static void note_name(struct thread *thread, const char *name)
{
    if (starts_with(name, "hpcprof-")) /* our own thread in the program */
        close_samples(thread);
}

static void follow(struct process *process, pid_t tid)
{
    struct thread *thread = threads;
    while (thread && thread->tid != tid)
        thread = thread->next;
    if (thread || !process || process->is_left_out || n_threads == MAX_THREADS ||
        !(thread = calloc(1, sizeof *thread)))
        return;
    *thread = (struct thread){threads, process, tid, {.thread = thread}, {.thread = thread},
                              .period_ns = 0};
    threads = thread;
    n_threads++;
    process->n_threads++;
    process->has_unlisted_threads = 1; /* it may have started some already */
    struct perf_event_attr news = {.config = PERF_COUNT_SW_DUMMY, .sample_type = PERF_SAMPLE_TIME,
                                   .sample_id_all = 1, .task = 1, .comm = 1, .mmap = 1, .mmap2 = 1,
                                   .watermark = 1, .wakeup_watermark = 1};
    int has_news = ring_open(&thread->news, news, tid, NEWS_RING_BYTES, epoll), error = errno;
    if (!process->maps_read_ns)
        process_read_maps(process);
    if (has_news && open_samples(thread, SMALL_RING_BYTES))
        status.sampled_threads++;
    else if ((error = has_news ? errno : error) != ESRCH && error != ENODEV)
        status.refused_threads++;
    char name[17] = "";
    FILE *file = open_thread_file(thread, "comm");
    if (file && fgets(name, sizeof name, file))
        note_name(thread, name);
    if (file)
        fclose(file);
    file = open_thread_file(thread, "children");
    for (int child; file && fscanf(file, "%d", &child) == 1;)
        if (child != getppid())
            process_of(child);
    if (file)
        fclose(file);
}

static void follow_unlisted(void)
{
    for (struct process *process = processes; process;) {
        if (!process->has_unlisted_threads) {
            process = process->next;
            continue;
        }
        char path[32];
        process->has_unlisted_threads = 0;
        snprintf(path, sizeof path, "/proc/%d/task", process->pid);
        DIR *folder = opendir(path);
        for (struct dirent *entry; folder && (entry = readdir(folder));)
            if (atoi(entry->d_name))
                follow(process, atoi(entry->d_name));
        if (folder)
            closedir(folder);
        process = processes;
    }
}

void threads_follow(pid_t pid)
{
    process_of(pid);
    follow_unlisted();
}

/* Following a thread takes about 0.3 ms, and a script may start thousands a second. After the first
 * 256, one is followed at once every 50 ms. The others wait for the next tick. */
static int can_follow_now(void)
{
    uint64_t now = now_ns();
    follow_debt_ns = follow_debt_ns < now ? now : follow_debt_ns;
    if (follow_debt_ns - now > 256 * 50000000ull)
        return 0;
    follow_debt_ns += 50000000;
    return 1;
}

static void drain_news(struct thread *thread)
{
    static struct news_record spare;
    struct process *process = thread->process;
    const struct perf_event_header *header;
    while ((header = ring_oldest(&thread->news, &spare, sizeof spare))) {
        const struct news_record *news = (const void *)header;
        /* The samples up to this news belong to the code as it was. */
        drain_samples(thread, ((const uint64_t *)header)[header->size / 8 - 1]);
        if (header->type == PERF_RECORD_MMAP2) {
            const char *path = strcmp(news->path, "//anon") ? news->path : GENERATED_CODE;
            process_add_code(process, (struct mapping){news->start, news->start + news->bytes,
                                                       news->offset,
                                                       .library = library_at(path, news->inode)});
        } else if (header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC) {
            process_forget_code(process);
        } else if (header->type == PERF_RECORD_COMM) {
            for (struct thread *named = threads; named; named = named->next)
                if (named->tid == news->tid_or_parent)
                    note_name(named, news->name);
        } else if (header->type == PERF_RECORD_FORK && can_follow_now()) {
            follow(process_of(news->pid), news->new_tid);
        } else if (header->type == PERF_RECORD_FORK) {
            process->is_behind = 1;
        } else if (header->type == PERF_RECORD_LOST) {
            process->is_behind = 1;
            process_read_maps(process);
        }
        ring_release(&thread->news, header);
    }
}

static void forget(struct thread *thread)
{
    struct thread **link = &threads;
    while (*link != thread)
        link = &(*link)->next;
    *link = thread->next;
    drain_news(thread);
    drain_samples(thread, UINT64_MAX);
    close_samples(thread);
    ring_close(&thread->news);
    thread->process->n_threads--;
    n_threads--;
    free(thread);
}

void threads_leave_out(pid_t pid)
{
    struct process *process = process_of(pid);
    if (!process || process->is_left_out)
        return;
    process->is_left_out = 1;
    for (struct thread *thread = threads, *next; thread; thread = next) {
        next = thread->next;
        if (thread->process == process)
            forget(thread);
    }
}

/* The first thread, and others that have had some samples. Gives how many. */
int threads_at_work(const struct process *process, pid_t *tids, int most)
{
    int n = 0;
    tids[n++] = process->pid;
    for (struct thread *thread = threads; thread && n < most; thread = thread->next)
        if (thread->process == process && thread->tid != process->pid &&
            thread->sampled_ns > 4 * thread->period_ns)
            tids[n++] = thread->tid;
    return n;
}

void threads_serve(const struct epoll_event *event)
{
    struct thread *thread = ((struct ring *)event->data.ptr)->thread;
    if (event->events & (EPOLLHUP | EPOLLERR)) {
        forget(thread);
    } else {
        drain_news(thread);
        drain_and_adjust(thread);
    }
    follow_unlisted();
}

void threads_drain(void)
{
    for (struct thread *thread = threads; thread; thread = thread->next)
        drain_news(thread);
    for (struct thread *thread = threads, *next; thread; thread = next) {
        next = thread->next;
        drain_and_adjust(thread);
        if (!thread->news.control && getpgid(thread->tid) < 0) /* one that was refused has ended */
            forget(thread);
    }
    for (struct process *process = processes; process; process = process->next) {
        process->has_unlisted_threads |= process->is_behind;
        process->is_behind = 0;
    }
    follow_unlisted();
}
