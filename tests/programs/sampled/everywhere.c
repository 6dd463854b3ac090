/* everywhere PLUGIN GO: once the file GO exists, work in each place that is hard to sample.
 * It fails if any system call is interrupted. With no arguments it is the program that is exec'd. */
#include <alloca.h>
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

#define SECONDS 0.08

static void check(int result)
{
    if (result < 0) {
        perror("a system call failed");
        exit(1);
    }
}

FUNCTION void after_exec(void) { work(SECONDS); }
FUNCTION void in_child(void) { work(SECONDS); }
FUNCTION void in_handler(int number) { work(SECONDS); }
FUNCTION void raises(void) { raise(SIGUSR1); }

FUNCTION void in_thread(void) { work(SECONDS); }

/* The sampler hears of a new thread or child only when it gets a core. The test then makes a file. */
FUNCTION void until_seen(const char *name)
{
    while (access(name, F_OK)) {
        work(0.005);
        check(usleep(10000));
    }
}

FUNCTION void *starts_thread(void *unused)
{
    until_seen("thread");
    in_thread();
    return NULL;
}

FUNCTION void with_large_frame(void)
{
    char *block = alloca(40000 + getpid() % 2);
    memset(block, 1, 40000);
    __asm__ volatile("" : : "r"(block) : "memory");
    work(2 * SECONDS);
}

FUNCTION void recursive(int depth)
{
    if (depth)
        recursive(depth - 1);
    else
        work(SECONDS);
}

FUNCTION void between_sleeps(void)
{
    for (int i = 0; i < 200; i++) {
        work(SECONDS / 200);
        check(i % 2 ? usleep(50) : poll(NULL, 0, i % 20 == 0));
    }
}

#ifdef __x86_64__
/* As OpenBLAS's kernels are: assembly with a frame, and no unwind table. */
void without_table(long count);
__asm__(".text; .globl without_table; .type without_table, @function; without_table:"
        "push %rbp; xor %ebp, %ebp; push $0; push $0; 1: dec %rdi; jnz 1b; add $16, %rsp; pop %rbp;"
        "ret; .size without_table, .-without_table");
#else
FUNCTION void without_table(volatile long count) { while (--count); }
#endif

FUNCTION void calls_assembly(void)
{
    for (double until = cpu_sec() + SECONDS; cpu_sec() < until;)
        without_table(1000000);
}

int main(int count, char **words)
{
    if (count == 1) {
        after_exec();
        return 0;
    }
    while (access(words[2], F_OK))
        check(usleep(10000));
    pthread_t thread;
    pthread_create(&thread, NULL, starts_thread, NULL);
    pthread_join(thread, NULL);
    if (!fork()) {
        until_seen("child");
        in_child();
        check(execl(words[0], words[0], NULL));
    }
    int status;
    check(wait(&status));
    ((void (*)(double))dlsym(dlopen(words[1], RTLD_NOW), "in_plugin"))(SECONDS);
    signal(SIGUSR1, in_handler);
    raises();
    recursive(50);
    between_sleeps();
    calls_assembly();
    with_large_frame();
    puts("no call was interrupted");
    return status;
}
