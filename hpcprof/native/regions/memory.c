/* An entry's change of resident memory, and its peak.
 *
 * Where the process's own high-water mark rose during the entry, that is the exact peak. Resetting
 * the mark would spoil it for the recorder, so a lower peak is found by a thread that samples the
 * size. It needs no GIL, and lives only while such entries are being made.
 */
#include "timer.h"

#include <linux/futex.h>

#define RISING_PERIOD_NS 1000000
#define PERIOD_NS 5000000
#define STEADY_PERIOD_NS 20000000
#define PATIENCE 200 /* samples without news, before the thread slows down or ends */
#define PAGE_BITS 40
#define PAGE_MASK (((uint64_t)1 << PAGE_BITS) - 1)

static int statm = -1;
static int64_t page_bytes;
static struct memory_watch *watches;

/* The most pages sampled in a round, under the round's number. Every enter and exit begins a
 * round, so a sample that was read before an entry is never put down to it. */
static uint64_t sampled;
static pthread_t sampler;
static pthread_mutex_t sampler_lock = PTHREAD_MUTEX_INITIALIZER;
static int joinable, running, stopping;

static int64_t read_pages(void)
{
    char text[128];
    ssize_t length = pread(LOAD(statm), text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = 0;
    const char *second = strchr(text, ' ');
    return second ? atoll(second) : 0;
}

int64_t memory_rss_bytes(void)
{
    int64_t pages = read_pages();
    if (pages <= 0) { /* not opened yet, or the program has closed it */
        PUBLISH(statm, open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
        pages = read_pages();
    }
    return pages * page_bytes;
}

static int64_t process_peak_bytes(void)
{
    struct rusage usage; /* RUSAGE_THREAD gives the same mark, without adding up all threads */
    return getrusage(RUSAGE_THREAD, &usage) ? 0 : (int64_t)usage.ru_maxrss * 1024;
}

static void *sample(void *Py_UNUSED(argument))
{
    uint64_t before = 0, last_round = 0;
    for (uint64_t steady = 0, idle = 0; idle < PATIENCE && !LOAD(stopping);) {
        uint64_t seen = LOAD(sampled), round = seen & ~PAGE_MASK, pages = before;
        int watched = LOAD(watches) != NULL;
        if (watched && (pages = (uint64_t)read_pages() & PAGE_MASK) > (seen & PAGE_MASK))
            __atomic_compare_exchange_n(&sampled, &seen, round | pages, 0, __ATOMIC_ACQ_REL,
                                        __ATOMIC_RELAXED);
        int rising = pages > before + 64;
        idle = watched || round != last_round ? 0 : idle + 1;
        steady = rising || round != last_round || idle ? 0 : steady + 1;
        before = pages, last_round = round;
        struct timespec period = {
            0, rising ? RISING_PERIOD_NS : steady < PATIENCE ? PERIOD_NS : STEADY_PERIOD_NS};
        syscall(SYS_futex, &stopping, FUTEX_WAIT_PRIVATE, 0, &period, NULL, 0);
    }
    PUBLISH(running, 0);
    return NULL;
}

static int start_sampler(void *Py_UNUSED(argument))
{
    if (LOAD(running) || pthread_mutex_trylock(&sampler_lock))
        return 0;
    if (joinable)
        pthread_join(sampler, NULL);
    stopping = 0, running = 1; /* stays 1 on failure, so that it is not tried at every entry */
    joinable = !start_own_thread(&sampler, sample);
    pthread_mutex_unlock(&sampler_lock);
    return 0;
}

/* From 3.12, Python warns of a fork in a process that has threads. */
static void before_fork(void)
{
    pthread_mutex_lock(&sampler_lock);
    if (joinable) {
        PUBLISH(stopping, 1);
        syscall(SYS_futex, &stopping, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
        pthread_join(sampler, NULL);
    }
    joinable = running = 0;
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&sampler_lock);
    if (LOAD(watches) && Py_IsInitialized())
        Py_AddPendingCall(start_sampler, NULL);
}

static void after_fork_in_child(void)
{
    pthread_mutex_unlock(&sampler_lock);
    statm = -1; /* it names the parent; left open, as the number may be the program's by now */
}

int memory_start(void)
{
    page_bytes = sysconf(_SC_PAGESIZE);
    return pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Tell the open entries of the samples so far, and give the present size. */
static int64_t next_round(void)
{
    int64_t rss = memory_rss_bytes();
    uint64_t seen =
        __atomic_exchange_n(&sampled, (LOAD(sampled) | PAGE_MASK) + 1, __ATOMIC_ACQ_REL);
    int64_t highest = Py_MAX((int64_t)(seen & PAGE_MASK) * page_bytes, rss);
    for (struct memory_watch *watch = watches; watch; watch = watch->next)
        watch->highest = Py_MAX(watch->highest, highest);
    return rss;
}

void memory_begin(struct memory_watch *watch)
{
    start_sampler(NULL);
    watch->highest = watch->start = next_round();
    watch->process_peak = process_peak_bytes();
    watch->next = watches;
    PUBLISH(watches, watch);
}

/* The net change. */
int64_t memory_end(struct memory_watch *watch)
{
    int64_t rss = next_round(), process_peak = process_peak_bytes();
    if (process_peak > watch->process_peak)
        watch->highest = Py_MAX(watch->highest, process_peak);
    struct memory_watch **link = &watches;
    while (*link != watch)
        link = &(*link)->next;
    PUBLISH(*link, watch->next);
    return rss - watch->start;
}
