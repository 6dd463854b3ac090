/* Sampling by a timer signal, for where the kernel refuses perf_event_open. It is preloaded only if
 * the user asks. Each thread has a timer of its CPU time. The handler sends the thread's registers
 * and the top of its stack to the native sampler, which does all else.
 *
 * The signal is SIGURG, which is ignored by default. So one that is pending across an exec, or that
 * comes after the program has reset its handlers, does no harm.
 */
#include "../core/clock.h"
#include "../sampler/snapshot.h"

#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <ucontext.h>

typedef int thread_creator(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

struct start {
    void *(*run)(void *);
    void *argument;
};

static __thread struct {
    int timer, has_timer;
    word stack_low, stack_high;
    uint64_t charged_ns;
} self __attribute__((tls_model("initial-exec")));

static struct sockaddr_un sampler = {.sun_family = AF_UNIX};
static socklen_t sampler_bytes; /* 0 while this library does nothing */
static uint64_t started_ns;
static pthread_key_t at_thread_end;

/* Once, not repeating: if the program takes the signal over, it gets one and no more. The timer
 * calls are raw, as an old C library has them in librt. */
static void set_timer(void)
{
    uint64_t ns = period_ns_at(clock_ns(CLOCK_MONOTONIC) - started_ns);
    struct itimerspec due = {.it_value = {(time_t)(ns / 1000000000u), (long)(ns % 1000000000u)}};
    syscall(SYS_timer_settime, self.timer, 0, &due, NULL);
}

static void copy_registers(const mcontext_t *from, uint64_t *to)
{
#if defined(__aarch64__)
    memcpy(to, from->regs, sizeof from->regs);
    to[SP] = from->sp;
    to[PC] = from->pc;
#elif defined(__x86_64__)
    static const int places[N_REGISTERS] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                            REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                            REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    for (int i = 0; i < N_REGISTERS; i++)
        to[i] = (uint64_t)from->gregs[places[i]];
#endif
}

/* The socket lives for one sample: the program might close a lasting one, and reuse its number. */
static void on_signal(int number, siginfo_t *details, void *context)
{
    if (number != SIGURG || details->si_code != SI_TIMER || !self.has_timer)
        return;
    int error = errno;
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    struct signalled head = {started_ns, clock_ns(CLOCK_MONOTONIC), cpu_ns - self.charged_ns,
                             syscall(SYS_gettid), {ALL_REGISTERS, {0}}};
    copy_registers(&((ucontext_t *)context)->uc_mcontext, head.registers.value);
    word sp = head.registers.value[SP]; /* a coroutine has a stack of unknown size elsewhere */
    size_t bytes = sp >= self.stack_low && sp < self.stack_high ? self.stack_high - sp : 0;
    struct iovec parts[] = {{&head, sizeof head},
                            {(void *)sp, bytes < COPIED_STACK_BYTES ? bytes : COPIED_STACK_BYTES}};
    struct msghdr message = {&sampler, sampler_bytes, parts, 2, NULL, 0, 0};
    long fd = syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    long sent = syscall(SYS_sendmsg, fd, &message, MSG_NOSIGNAL);
    syscall(SYS_close, fd);
    if (sent >= 0) /* or else the next sample stands for this one too */
        self.charged_ns = cpu_ns;
    set_timer();
    errno = error;
}

static void start_timer(void)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGURG};
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    self.charged_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    self.has_timer = !syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &self.timer);
    if (self.has_timer)
        set_timer();
}

static void stop_timer(void *unused)
{
    (void)unused;
    if (self.has_timer)
        syscall(SYS_timer_delete, self.timer);
    self.has_timer = 0;
}

static void begin_thread(void)
{
    pthread_attr_t attributes;
    void *low;
    size_t bytes;
    if (!pthread_getattr_np(pthread_self(), &attributes)) {
        if (!pthread_attr_getstack(&attributes, &low, &bytes)) {
            self.stack_low = (word)low;
            self.stack_high = (word)low + bytes;
        }
        pthread_attr_destroy(&attributes);
    }
    pthread_setspecific(at_thread_end, &self);
    start_timer();
}

static void *run_thread(void *given)
{
    struct start start = *(struct start *)given;
    free(given);
    begin_thread();
    return start.run(start.argument);
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*run)(void *), void *argument)
{
    static thread_creator *next;
    if (!LOAD(next))
        PUBLISH(next, (thread_creator *)dlsym(RTLD_NEXT, "pthread_create"));
    struct start *start = sampler_bytes ? malloc(sizeof *start) : NULL;
    if (!start)
        return next(thread, attributes, run, argument);
    *start = (struct start){run, argument};
    int error = next(thread, attributes, run_thread, start);
    if (error)
        free(start);
    return error;
}

__attribute__((constructor)) static void begin(void)
{
    const char *address = getenv(SAMPLER_ADDRESS_VARIABLE);
    struct sigaction action;
    if (!address || !*address || sigaction(SIGURG, NULL, &action) || action.sa_handler != SIG_DFL)
        return;
    size_t room = sizeof sampler.sun_path - 1;
    int bytes = snprintf(sampler.sun_path + 1, room, "%s", address);
    action = (struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    if ((size_t)bytes >= room || pthread_key_create(&at_thread_end, stop_timer) ||
        sigaction(SIGURG, &action, NULL))
        return;
    started_ns = clock_ns(CLOCK_MONOTONIC);
    sampler_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)bytes);
    pthread_atfork(NULL, NULL, start_timer); /* a child inherits no timer */
    begin_thread();
}
