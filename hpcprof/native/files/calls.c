/* The wrappers. Each gathers its arguments as words, and passes them to its kind. */
#include "count.h"

#include <dirent.h>

#define KIND(name) INLINE word on_##name(function *next, const word *args, const char *roles)
#define SHARED static __attribute__((noinline)) /* one copy, for all the wrappers of a kind */

/* The compiler works these out, as the roles are constants. */
#define HAS(letter) (__builtin_strchr(roles, letter) != NULL)
#define ARG(letter, otherwise)                                                                     \
    (HAS(letter) ? args[__builtin_strchr(roles, letter) - roles] : (word)(otherwise))
#define PATH ((const char *)ARG('p', 0))
#define DIRECTORY ((int)ARG('d', AT_FDCWD))
#define FD (HAS('D') ? descriptor_of((DIR *)ARG('D', 0)) : (int)ARG('f', -1))

static int descriptor_of(DIR *directory)
{
    return directory ? dirfd(directory) : -1;
}

word count_on_file(function *next, const word *args, unsigned file, enum operation operation,
                   size_t counter)
{
    if (file <= NOT_A_FILE)
        return forward(next, args);
    uint64_t time;
    word result = timed(next, args, operation, file, -1, &time);
    if (add_time(file, operation, time) && counter != NO_COUNTER)
        ADD(((uint64_t *)&ledger->totals[file])[counter], 1);
    return result;
}

word count_close(function *next, const word *args, int fd)
{
    unsigned file = known_file(fd);
    set_file(fd, UNKNOWN); /* first, as another thread may be given the number at once */
    return count_on_file(next, args, file, OP_META, NO_COUNTER);
}

/* The kernel checks flags and limits before it looks at the path, which may be a bad address. */
static int path_was_read(int error)
{
    static const uint8_t after_reading[] = {ENOENT, ENOTDIR, EEXIST, EISDIR,  EACCES, ELOOP,
                                            EMFILE, ENOSPC,  EROFS,  ETXTBSY, EDQUOT, ESTALE,
                                            EINTR,  EIO,     EBUSY,  EXDEV,   ENOTEMPTY};
    return error < 256 && memchr(after_reading, error, sizeof after_reading);
}

enum result { GIVES_DESCRIPTOR, GIVES_STREAM, GIVES_DIR };

SHARED word count_open(function *next, const word *args, int directory, const char *path,
                       int flags, enum result gives)
{
    struct timing timing;
    begin(&timing, OP_OPEN, UNKNOWN, directory, path);
    word result = forward(next, args);
    uint64_t time = end(&timing);
    int error = errno, fd = gives == GIVES_DESCRIPTOR ? (int)result
                            : !result                 ? -1
                            : gives == GIVES_DIR      ? dirfd((DIR *)result)
                                                      : ((FILE *)result)->_fileno;
    unsigned file = UNKNOWN;
    if (fd >= 0)
        file = file_opened(fd, directory, path, flags);
    else if (path && path_was_read(error))
        file = file_named(directory, path, flags & O_ACCMODE ? FOR_WRITING : FOR_READING);
    if (file > NOT_A_FILE && add_time(file, OP_OPEN, time))
        ADD(*(fd >= 0 ? &ledger->totals[file].opens : &ledger->totals[file].failed_opens), 1);
    errno = error;
    return result;
}

SHARED word count_path(function *next, const word *args, int directory, const char *path)
{
    struct timing timing;
    begin(&timing, OP_META, UNKNOWN, directory, path);
    word result = forward(next, args);
    uint64_t time = end(&timing);
    int error = errno;
    if ((int)result < 0 && !path_was_read(error))
        return result;
    unsigned file =
        path && *path ? file_named(directory, path, FOR_READING) : known_file(directory);
    if (file > NOT_A_FILE && add_time(file, OP_META, time))
        ADD(ledger->totals[file].others, 1);
    errno = error;
    return result;
}

SHARED word count_copy(function *next, const word *args, int from_fd, int to_fd)
{
    unsigned from = file_of(from_fd), to = file_of(to_fd);
    uint64_t time = 0;
    /* A socket or a pipe at one end may be what it waits for, so then the time is no file's. */
    word result = from > NOT_A_FILE && to > NOT_A_FILE
                      ? timed(next, args, OP_WRITE, to, to_fd, &time)
                      : forward(next, args);
    count_bytes(from, OP_READ, time / 2, (int64_t)result);
    count_bytes(to, OP_WRITE, time - time / 2, (int64_t)result);
    return result;
}

/* Inline, as each return after a system call is mispredicted. */
KIND(read) { return transfer(next, args, FD, OP_READ); }
KIND(write) { return transfer(next, args, FD, OP_WRITE); }
KIND(copy) { return count_copy(next, args, FD, (int)ARG('t', -1)); }
KIND(path) { return count_path(next, args, DIRECTORY, PATH); }
KIND(close) { return count_close(next, args, FD); }
KIND(sync) { return count_on_file(next, args, file_of(FD), OP_SYNC, COUNTER(syncs)); }
KIND(seek) { return count_on_file(next, args, known_file(FD), OP_META, COUNTER(seeks)); }
KIND(meta) { return count_on_file(next, args, known_file(FD), OP_META, COUNTER(others)); }
KIND(list) { return count_on_file(next, args, known_file(FD), OP_META, NO_COUNTER); }

KIND(open)
{
    return count_open(next, args, DIRECTORY, PATH, (int)ARG('o', O_WRONLY), GIVES_DESCRIPTOR);
}

KIND(opendir)
{
    return count_open(next, args, AT_FDCWD, PATH, O_DIRECTORY, GIVES_DIR);
}

KIND(fopen)
{
    const char *mode = (const char *)ARG('m', "w");
    int flags = mode[0] == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR;
    int old_fd = HAS('s') ? ((FILE *)ARG('s', 0))->_fileno : -1;
    word result = count_open(next, args, AT_FDCWD, PATH, flags, GIVES_STREAM);
    if (!result)
        set_file(old_fd, UNKNOWN);
    return result;
}

KIND(close_range)
{
    forget_range((unsigned)FD, (unsigned)ARG('t', ~0u));
    return forward(next, args);
}

KIND(map)
{
    word result = forward(next, args);
    unsigned file = ARG('o', 0) & MAP_ANONYMOUS ? UNKNOWN : known_file(FD);
    if (file > NOT_A_FILE && result != (word)MAP_FAILED)
        ADD(ledger->totals[file].mapped_bytes, ARG('n', 0));
    return result;
}

KIND(dup)
{
    word result = forward(next, args);
    set_file((int)result, known_file(FD));
    return result;
}

KIND(fcntl)
{
    int command = (int)ARG('o', 0);
    return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? on_dup(next, args, roles)
                                                            : forward(next, args);
}

/* Its number may have been a file's, which a raw system call closed. */
KIND(socket)
{
    (void)roles;
    word result = forward(next, args);
    set_file((int)result, NOT_A_FILE);
    return result;
}

KIND(pipe)
{
    word result = forward(next, args);
    for (int i = 0; i < 2 && (int)result == 0; i++)
        set_file(((const int *)ARG('t', 0))[i], NOT_A_FILE);
    return result;
}

KIND(chdir)
{
    (void)roles;
    word result = forward(next, args);
    forget_directory(AT_FDCWD);
    return result;
}

KIND(exec)
{
    note_exec(PATH);
    return forward(next, args);
}

/* Surplus arguments do no harm. The C name differs so as not to clash with the headers' types. */
#define IS_EXEC(kind) (!__builtin_strcmp(#kind, "exec"))
#define CALL(name, kind, roles)                                                                    \
    EXPORT word probe_##name(word, word, word, word, word, word) __asm__(#name);                   \
    word probe_##name(word a, word b, word c, word d, word e, word f)                              \
    {                                                                                              \
        const word args[] = {a, b, c, d, e, f};                                                    \
        function *next = next_of(CALL_##name);                                                     \
        return is_counting() || (IS_EXEC(kind) && ledger) ? on_##kind(next, args, roles)           \
                                                          : next(a, b, c, d, e, f);                \
    }
#include "calls.def"
