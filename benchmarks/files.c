/* Nanoseconds per file call: the least of many short rounds. Rounds through the C library's own
 * functions take turns with rounds through whatever is preloaded, so both meet the same noise. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 300
#define CALLS 500

struct functions {
    ssize_t (*pread)(int, void *, size_t, off_t), (*pwrite)(int, const void *, size_t, off_t);
    int (*open)(const char *, int, ...), (*close)(int);
};

static char data[64], names[CALLS][64];
static int fd;
static FILE *stream;

static void reading(const struct functions *f, int i) { f->pread(fd, data, sizeof data, i); }
static void writing(const struct functions *f, int i) { f->pwrite(fd, data, sizeof data, i); }
static void opening(const struct functions *f, int i) { f->close(f->open(names[i], O_RDONLY)); }

static void printing(const struct functions *f, int i)
{
    (void)f;
    if (!i)
        rewind(stream);
    fwrite(data, 1, 16, stream);
}

static void measure(const char *name, void (*call)(const struct functions *, int))
{
    void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    const struct functions ways[2] = {
        {dlsym(libc, "pread"), dlsym(libc, "pwrite"), dlsym(libc, "open"), dlsym(libc, "close")},
        {pread, pwrite, open, close}};
    double least[2] = {1e18, 1e18};
    for (int round = 0; round < 2 * ROUNDS; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int i = 0; i < CALLS; i++)
            call(&ways[round % 2], i);
        clock_gettime(CLOCK_MONOTONIC, &end);
        double ns = ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / CALLS;
        least[round % 2] = ns < least[round % 2] ? ns : least[round % 2];
    }
    printf("measured %s %f %f\n", name, least[0], least[1]);
}

int main(void)
{
    mkdir("train", 0700);
    for (int i = 0; i < CALLS; i++) {
        snprintf(names[i], sizeof names[i], "train/image_%05d.jpg", i);
        close(creat(names[i], 0600));
    }
    fd = open("data.bin", O_RDWR | O_CREAT, 0600);
    stream = fopen("data.txt", "w");
    measure("write", writing);
    measure("read", reading);
    measure("open", opening);
    measure("stdio", printing);
    return 0;
}
