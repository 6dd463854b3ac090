/* The ledger: counters in anonymous shared memory, which the recorder reads from outside.
 *
 * Each C part keeps one per process. All start with this header, and reach the recorder in the
 * same way. wire/ledger.py is the reading side.
 */
#pragma once

#include "clock.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define LEDGER_MAGIC 0x314744454c435048u /* "HPCLEDG1" */
#define LEDGER_VERSION 1
#define LEDGER_ADDRESS_VARIABLE "HPCPROF_RECORDER"

enum ledger_kind {
    LEDGER_REGIONS = 1, LEDGER_MPI = 2, LEDGER_CHANNEL = 3, LEDGER_STACKS = 4, LEDGER_FILES = 8
};

struct ledger_header {
    uint64_t magic, version, kind;
    uint64_t cycles; /* 1: times are in cycles; 0: in nanoseconds of CLOCK_MONOTONIC */
    uint64_t reserved[4];
};

/* A zeroed ledger, or NULL with -1 in `fd`. A page costs memory only once a side touches it. */
static inline void *ledger_create(enum ledger_kind kind, size_t bytes, int cycles, int *fd)
{
    /* `ulimit -f` applies to a memfd too, and going past it is a fatal SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
        *fd = -1;
        errno = EFBIG;
        return NULL;
    }
    /* The raw call: glibc's wrapper dates from 2.27. 1 is MFD_CLOEXEC. */
    *fd = (int)syscall(SYS_memfd_create, "hpcprof-ledger", 1);
    if (*fd < 0)
        return NULL;
    struct ledger_header *header = MAP_FAILED;
    if (ftruncate(*fd, (off_t)bytes) == 0)
        header = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    if (header == MAP_FAILED) {
        close(*fd);
        *fd = -1;
        return NULL;
    }
    *header = (struct ledger_header){LEDGER_MAGIC, LEDGER_VERSION, kind, (uint64_t)cycles, {0}};
    return header;
}

/* Map a ledger that the recorder has made, and that has its token after the header. `setting` is
 * "INODE:TOKEN:PATH". It may have leaked to another node or into a container, where the path means
 * something else, so the file is identified before it is opened. `bytes` is its size, or 0 to be
 * told that. The calls are raw, as the file probe must not count them. */
static inline void *ledger_find(const char *setting, size_t *bytes)
{
    uint64_t numbers[2] = {0};
    for (int i = 0; i < 2; i++) {
        while (*setting >= '0' && *setting <= '9')
            numbers[i] = numbers[i] * 10 + (uint64_t)(*setting++ - '0');
        if (*setting++ != ':')
            return NULL;
    }
    struct stat file;
    if (syscall(SYS_newfstatat, AT_FDCWD, setting, &file, 0) || !S_ISREG(file.st_mode) ||
        file.st_ino != numbers[0] || file.st_size < 4096 ||
        (*bytes && (size_t)file.st_size != *bytes))
        return NULL;
    long fd = syscall(SYS_openat, AT_FDCWD, setting, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    size_t size = (size_t)file.st_size;
    struct ledger_header *found =
        (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0L);
    syscall(SYS_close, fd);
    if (found == MAP_FAILED)
        return NULL;
    if (*(uint64_t *)(found + 1) == numbers[1] && found->version == LEDGER_VERSION)
        return *bytes = size, found;
    syscall(SYS_munmap, found, size);
    return NULL;
}

/* A connection to the recorder at an abstract socket's address, or -1. Never blocks. */
static inline int ledger_connect(const char *address)
{
    struct sockaddr_un to = {.sun_family = AF_UNIX};
    size_t length = address ? strlen(address) : 0;
    if (length == 0 || length >= sizeof to.sun_path)
        return -1;
    memcpy(to.sun_path + 1, address, length);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
    int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link >= 0 && connect(link, (struct sockaddr *)&to, size) != 0) {
        close(link);
        return -1;
    }
    return link;
}

/* Pass a ledger's descriptor to the recorder, and close it. Never blocks; 0 on success. */
static inline int ledger_hand_over(int fd, const char *address)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof fd)];
    } control;
    memset(&control, 0, sizeof control);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    control.header.cmsg_len = CMSG_LEN(sizeof fd);
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct iovec body = {"L", 1};
    struct msghdr message = {.msg_iov = &body,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};

    int link = ledger_connect(address);
    int sent = link >= 0 && sendmsg(link, &message, MSG_NOSIGNAL) == 1;
    if (link >= 0)
        close(link);
    close(fd);
    return sent ? 0 : -1;
}

/* Have the recorder journal a batch now, and wait 5 s at most. For MPI_Abort: the launcher
 * answers that by killing the recorder too. */
static inline void ledger_ask_for_batch(const char *address)
{
    struct pollfd done = {.fd = ledger_connect(address), .events = POLLIN};
    if (done.fd < 0)
        return;
    if (send(done.fd, "B", 1, MSG_NOSIGNAL) == 1)
        poll(&done, 1, 5000);
    close(done.fd);
}
