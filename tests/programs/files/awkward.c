/* What a preloaded library could break. Each case prints what it saw, to compare with a bare run. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call) (errno = 77, result = (long)(call), printf("%s: %ld %d\n", #call, result, errno))

static long result;
static volatile int handled, stop;
static sigjmp_buf escape;

static void append(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (write(fd, "x", 1) != 1 || close(fd))
        _exit(3);
}

static void results(void)
{
    const char *volatile bad = (const char *)8, *volatile none = NULL;
    static char long_name[5000];
    struct stat status;
    char *words[] = {NULL};
    memset(long_name, 'a', sizeof long_name - 1);
    SHOW(open("results", O_RDWR | O_CREAT, 0640));
    SHOW(write(3, "abc", 3));
    SHOW(fstat(3, &status) + (status.st_mode & 0777));
    SHOW(lseek(3, 1L << 40, SEEK_SET));
    SHOW(write(3, bad, 1));
    SHOW(close(3));
    SHOW(close(3));
    SHOW(read(3, long_name, 1));
    SHOW(write(-1, "", 1));
    SHOW(fsync(1 << 30));
    SHOW(open("missing", O_RDONLY));
    SHOW(open("", O_RDONLY));
    SHOW(open(bad, O_RDONLY));
    SHOW(open(none, O_RDONLY));
    SHOW(open(long_name, O_RDONLY));
    SHOW(openat(99, "relative", O_RDONLY));
    SHOW(stat(bad, &status));
    SHOW(fstatat(AT_FDCWD, bad, &status, -1));
    SHOW(execv(bad, words));
    SHOW(fopen("missing", "r"));
    SHOW(fopen("results", "?"));
    SHOW(dup2(99, 98));
    SHOW(mkdir(".", 0700));
    SHOW(dlopen("/missing.so", RTLD_NOW));
    puts(dlerror());
}

static void descriptors(void)
{
    int count = 0;
    DIR *listing = opendir("/proc/self/fd");
    while (readdir(listing))
        count++;
    printf("%d descriptors\n", count);
    append("closing");
    for (int fd = 3; fd < 70000; fd++)
        close(fd);
    append("closing");
    closefrom(3);
    SHOW(open("closing", O_WRONLY | O_APPEND));
    SHOW(write(3, "x", 1));
    close(3);
}

static void *keep_writing(void *unused)
{
    while (!stop) {
        append("busy");
        usleep(50);
    }
    return unused;
}

static void *keep_forking(void *unused)
{
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        if (!child)
            append("forks"), _exit(0);
        waitpid(child, NULL, 0);
    }
    return unused;
}

static void forks(void)
{
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, i < 2 ? keep_forking : keep_writing, NULL);
    for (int i = 0; i < 4; i++) {
        stop = i >= 2;
        pthread_join(threads[i], NULL);
    }
}

/* Both children move descriptor 3, while they share the parent's memory. */
static void spawns(void)
{
    int fd = open("parent", O_WRONLY | O_CREAT, 0600), status;
    pid_t child = vfork();
    if (!child) {
        close(fd);
        dup2(open("vforked", O_WRONLY | O_CREAT, 0600), 1);
        if (!chdir("/"))
            execlp("echo", "echo", "v", NULL);
        _exit(3);
    }
    SHOW(waitpid(child, &status, 0) == child ? status : -1);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, fd, "spawned", O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, fd, 1);
    posix_spawnp(&child, "echo", &actions, NULL, (char *[]){"echo", "sp", NULL}, environ);
    SHOW(waitpid(child, &status, 0) == child ? status : -1);
    posix_spawn_file_actions_destroy(&actions);
    SHOW(write(fd, "parent", 6));
    close(fd);
}

static void on_alarm(int number)
{
    int error = errno;
    if (number == SIGALRM && handled < 200)
        append("signals"), handled++;
    errno = error;
}

static void signals(void)
{
    static char stack[1 << 15];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_ONSTACK}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    while (handled < 200)
        append("signals");
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static void *block(void *path)
{
    open(path, O_RDONLY);
    return NULL;
}

static void *cancelled_in_write(void *fd)
{
    pthread_cancel(pthread_self());
    lseek(*(int *)fd, 0, SEEK_SET); /* no cancellation point */
    handled = -1;
    return (void *)write(*(int *)fd, "x", 1);
}

static void jump_out(int number)
{
    siglongjmp(escape, number);
}

static void leaving_calls(void)
{
    pthread_t thread;
    void *ending;
    int fd = open("cancelled", O_WRONLY | O_CREAT, 0600);
    pthread_create(&thread, NULL, cancelled_in_write, &fd);
    pthread_join(thread, &ending);
    printf("cancelled in write: %d %d\n", ending == PTHREAD_CANCELED, handled);
    mkfifo("fifo", 0600);
    pthread_create(&thread, NULL, block, "fifo");
    pthread_cancel(thread);
    pthread_join(thread, &ending);
    printf("cancelled in open: %d\n", ending == PTHREAD_CANCELED);
    signal(SIGALRM, jump_out);
    if (!sigsetjmp(escape, 1)) {
        ualarm(20000, 0);
        block("fifo");
    }
    append("jumped");
}

int main(void)
{
    void (*cases[])(void) = {results, descriptors, forks, spawns, signals, leaving_calls};
    setlinebuf(stdout);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        cases[i]();
    return 7;
}
