/* Reading memory that may be gone. The kernel answers a bad address with an error, not a fault. */
#pragma once

#include "../core/base.h"

#include <sys/uio.h>

#define MOST_AHEAD 48
#define MOST_NOTED 8
#define AHEAD_BYTES (16 << 10)

/* The process that is read, and where it has the types that are checked for. */
static struct peeked {
    pid_t pid;
    const void *code_type, *text_type, *bytes_type;
} peeked;

/* A system call costs more than a block. So blocks that will be wanted are read in one go. */
static struct {
    int count;
    struct iovec here[MOST_AHEAD], there[MOST_AHEAD];
    char bytes[AHEAD_BYTES];
} ahead;

/* The first blocks that were asked for since `count` was set to 0. */
static struct {
    int count;
    struct iovec blocks[MOST_NOTED];
} noted;

/* Read as many of these blocks as can be, for `peek`. Those of the last call are dropped. */
static void peek_ahead(const struct iovec *blocks, int count)
{
    size_t used = 0;
    int n = 0;
    for (; n < count && n < MOST_AHEAD && used + blocks[n].iov_len <= AHEAD_BYTES; n++) {
        ahead.there[n] = blocks[n];
        ahead.here[n] = (struct iovec){ahead.bytes + used, blocks[n].iov_len};
        used += blocks[n].iov_len;
    }
    long left = n ? syscall(SYS_process_vm_readv, peeked.pid, &(struct iovec){ahead.bytes, used},
                            1ul, ahead.there, (unsigned long)n, 0ul)
                  : 0;
    for (ahead.count = 0; ahead.count < n; ahead.count++) /* the kernel stops at a bad one */
        if ((left -= (long)blocks[ahead.count].iov_len) < 0)
            break;
}

static int peek(void *to, const void *from, size_t bytes)
{
    struct iovec here = {to, bytes}, there = {(void *)from, bytes};
    if (noted.count < MOST_NOTED)
        noted.blocks[noted.count++] = there;
    for (int i = 0; i < ahead.count; i++)
        if (ahead.there[i].iov_base == from && ahead.there[i].iov_len == bytes) {
            memcpy(to, ahead.here[i].iov_base, bytes);
            return 1;
        }
    ahead.count = 0; /* what is asked for next must not be older than this */
    return syscall(SYS_process_vm_readv, peeked.pid, &here, 1ul, &there, 1ul, 0ul) == (long)bytes;
}
