/* Usage: sampler OWN_DIRECTORY LIBRARY_DIRECTORY PID [ADDRESS]
 *
 * The directories are hpcprof's and the Python standard library's. With an address, samples
 * come there from a timer signal and not from the kernel. Standard input is a socket to the
 * recorder, which asks for the totals at each tick. The program ends when that closes.
 */
#include "ring.h"

#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "../core/punctual.h"

#define RECORDER 0
enum { FROM_RECORDER = 1, FROM_SIGNALS = 2 }; /* any other event holds a ring's address */

struct request {
    pid_t pid, tid; /* the thread whose stack is wanted if it is blocked */
    int32_t n_pids; /* the rank's processes, which follow; a negative one is to be left out */
};

static int signals = -1;

/* Of a blocked thread the kernel shows the system call, the stack pointer and the address. */
static int read_blocked(pid_t pid, pid_t tid, char line[256])
{
    snprintf(line, 256, "/proc/%d/task/%d/syscall", pid, tid);
    FILE *file = fopen(line, "re");
    int is_blocked = file && fgets(line, 256, file) && strstr(line, " 0x");
    if (file)
        fclose(file);
    return is_blocked;
}

static void look_if_blocked(pid_t pid, pid_t tid)
{
    static uint8_t stack[4 * COPIED_STACK_BYTES];
    char line[256], again[256];
    struct sample sample = {process_of(pid), tid, now_ns(), 0,
                            {{BIT(SP) | BIT(PC), {0}}, stack, 0, 1}};
    if (!sample.process || !read_blocked(pid, tid, line))
        return;
    uint64_t *value = sample.snapshot.registers.value;
    for (char *word = strchr(line, ' '); word; word = strchr(word + 1, ' ')) {
        value[SP] = value[PC];
        value[PC] = strtoull(word, NULL, 16);
    }
    sample.snapshot.stack_bytes = process_read(sample.process, value[SP], stack, sizeof stack);
    if (!sample.snapshot.stack_bytes || !read_blocked(pid, tid, again) || strcmp(line, again))
        return; /* it has moved on meanwhile */
    if (!status.sampled_threads) { /* so no news has come of its libraries */
        process_forget_code(sample.process);
        process_read_maps(sample.process);
    }
    totals_add(&sample);
}

static int answer(int epoll)
{
    struct request request;
    if (recv(RECORDER, &request, sizeof request, MSG_WAITALL) != sizeof request)
        return 0;
    for (pid_t pid; request.n_pids-- > 0 && recv(RECORDER, &pid, sizeof pid, MSG_WAITALL) > 0;)
        if (signals < 0 && pid > 0)
            threads_follow(pid);
        else if (signals < 0)
            threads_leave_out(-pid);
    if (signals < 0)
        threads_drain();
    else
        signalled_drain(signals);
    if (request.tid)
        look_if_blocked(request.pid, request.tid);
    if (signals < 0)
        growth_tick(epoll);
    processes_drop_ended();
    status.own_cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    return totals_send(RECORDER, request.tid);
}

static void set_limits(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* ours would overwrite the program's */
    int raised[] = {RLIMIT_NOFILE, RLIMIT_MEMLOCK};
    for (size_t i = 0; i < COUNT_OF(raised); i++) {
        struct rlimit limit;
        if (!getrlimit(raised[i], &limit))
            setrlimit(raised[i], &(struct rlimit){limit.rlim_max, limit.rlim_max});
    }
}

int main(int count, char **words)
{
    int epoll = epoll_create1(0);
    if (count < 4 || epoll < 0 || (count > 4 && (signals = signalled_open(words[4])) < 0))
        return 1;
    prctl(PR_SET_NAME, "hpcprof-sampler");
    set_limits();
    ask_to_be_punctual();
    python_begin(words[1], words[2]);
    epoll_ctl(epoll, EPOLL_CTL_ADD, RECORDER,
              &(struct epoll_event){EPOLLIN, {.u64 = FROM_RECORDER}});
    epoll_ctl(epoll, EPOLL_CTL_ADD, signals, &(struct epoll_event){EPOLLIN, {.u64 = FROM_SIGNALS}});
    threads_begin(epoll);
    if (signals < 0)
        threads_follow(atoi(words[3]));
    for (;;) {
        struct epoll_event event; /* one at a time: serving it may free what another points at */
        if (epoll_wait(epoll, &event, 1, growth_look()) < 1)
            continue;
        if (event.data.u64 == FROM_SIGNALS)
            signalled_drain(signals);
        else if (event.data.u64 != FROM_RECORDER && !((struct ring *)event.data.ptr)->thread)
            growth_serve(&event);
        else if (event.data.u64 != FROM_RECORDER)
            threads_serve(&event);
        else if (!answer(epoll))
            return 0;
    }
}
