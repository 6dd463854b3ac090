/* stdio, counted where it meets the kernel.
 *
 * The C library calls its own read and write directly, past any preloaded library. But a FILE
 * reaches them through a table of functions, which glibc exports and has kept unchanged since 2.1.
 * With five entries of it redirected, every stdio call is covered, inline and wide ones too. The
 * counts are those of strace, and a call that only touches the buffer costs nothing.
 */
#include "count.h"

#define FIRST_ENTRY 14

enum { READ, WRITE, SEEK, CLOSE, STAT, N_ENTRIES };

static word originals[N_ENTRIES];

#define HOOK(name, entry, counted)                                                                 \
    static word name(FILE *stream, word b, word c)                                                 \
    {                                                                                              \
        const word args[6] = {(word)stream, b, c};                                                 \
        function *next = (function *)originals[entry];                                             \
        int fd = stream->_fileno;                                                                  \
        return is_counting() ? counted : forward(next, args);                                      \
    }
HOOK(stdio_read, READ, transfer(next, args, fd, OP_READ))
HOOK(stdio_write, WRITE, transfer(next, args, fd, OP_WRITE))
HOOK(stdio_seek, SEEK, count_on_file(next, args, known_file(fd), OP_META, COUNTER(seeks)))
HOOK(stdio_close, CLOSE, count_close(next, args, fd))
HOOK(stdio_stat, STAT, count_on_file(next, args, known_file(fd), OP_META, COUNTER(others)))

static word address_of(const struct object *libc, const char *name)
{
    const ElfW(Sym) *symbol = object_symbol(libc, name);
    return symbol ? libc->base + symbol->st_value : 0;
}

/* Only a table that holds exactly what is expected is changed. */
static int redirect(const struct object *libc, const char *table)
{
    const word hooks[] = {(word)stdio_read, (word)stdio_write, (word)stdio_seek, (word)stdio_close,
                          (word)stdio_stat};
    word *entries = (word *)address_of(libc, table);
    return entries && !memcmp(entries + FIRST_ENTRY, originals, sizeof originals) &&
           object_write(libc, entries + FIRST_ENTRY, hooks, N_ENTRIES);
}

int watch_stdio(const struct object *libc)
{
    static const char names[][16] = {"_IO_file_read", "_IO_file_write", "_IO_file_seek",
                                     "_IO_file_close", "_IO_file_stat"};
    for (int i = 0; i < N_ENTRIES; i++)
        originals[i] = address_of(libc, names[i]);
    return redirect(libc, "_IO_file_jumps") && redirect(libc, "_IO_wfile_jumps");
}
