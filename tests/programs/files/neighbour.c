/* Another preloaded wrapper. It makes its open out of openat, and says how many writes it saw. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static int n_writes;

int open(const char *path, int flags, ...)
{
    return openat(AT_FDCWD, path, flags, 0600);
}

ssize_t write(int fd, const void *data, size_t size)
{
    ssize_t (*next)(int, const void *, size_t) = dlsym(RTLD_NEXT, "write");
    n_writes++;
    return next(fd, data, size);
}

/* A neighbour's constructor may run before the probe's. */
__attribute__((constructor)) static void start(void)
{
    close(open("/dev/null", O_RDONLY));
}

__attribute__((destructor)) static void finish(void)
{
    if (n_writes)
        dprintf(2, "the neighbour saw %d writes\n", n_writes);
}
