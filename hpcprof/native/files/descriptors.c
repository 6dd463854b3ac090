/* Which file each descriptor is. One that was inherited, or opened unseen, is looked up at its
 * first use. So forgetting a descriptor is always safe. */
#include "probe.h"

uint16_t descriptors[MAX_DESCRIPTORS];
static unsigned n_used;

void set_file(int fd, unsigned file)
{
    if (fd < 0)
        return;
    forget_directory(fd);
    if (fd >= MAX_DESCRIPTORS || descriptors[fd] == file)
        return;
    descriptors[fd] = (uint16_t)file;
    for (unsigned used = n_used; used <= (unsigned)fd && !SWAP(n_used, &used, (unsigned)fd + 1);)
        continue;
}

void forget_range(unsigned first, unsigned last)
{
    for (unsigned fd = first; fd <= last && fd < n_used; fd++)
        descriptors[fd] = UNKNOWN;
    forget_directories();
}

/* Unlike fstat, this never goes to a file server. */
static int is_named_pipe(int fd)
{
    return syscall(SYS_lseek, fd, 0L, SEEK_CUR) < 0 && errno == ESPIPE;
}

static unsigned remember(int fd, const struct path *path, unsigned file)
{
    if (file > NOT_A_FILE && file != LIBRARIES)
        count_distinct(file, path->hashes[path->depth]);
    set_file(fd, file);
    return file;
}

unsigned look_up(int fd)
{
    struct path path;
    int error = errno, found = path_of_descriptor(&path, fd);
    unsigned file = found < 0 ? UNKNOWN : NOT_A_FILE;
    if (found > 0 && !is_named_pipe(fd))
        file = name_of_path(&path, fd <= STDERR_FILENO ? AS_STANDARD_STREAM : FOR_WRITING);
    remember(fd, &path, file);
    errno = error;
    return file;
}

static unsigned open_by_name(int fd, int directory, const char *name, int flags)
{
    struct path path;
    if (!path_at(&path, directory, name) || starts_with(path.text, "/proc/self/fd/"))
        return UNKNOWN;
    unsigned file = name_of_path(&path, flags & O_ACCMODE ? FOR_WRITING : FOR_READING);
    if (file == NOT_A_FILE)
        return UNKNOWN; /* /dev/stdout may be a file */
    /* A system call costs as much as all the rest, so it is made only until a row has a file. */
    if (file > SYSTEM && !ledger->names[file].has_file) {
        if (is_named_pipe(fd))
            return remember(fd, &path, NOT_A_FILE);
        ledger->names[file].has_file = 1;
    }
    return remember(fd, &path, file);
}

unsigned file_opened(int fd, int directory, const char *name, int flags)
{
    unsigned file = name ? open_by_name(fd, directory, name, flags) : UNKNOWN;
    return file != UNKNOWN ? file : look_up(fd);
}

unsigned file_named(int directory, const char *name, enum use use)
{
    struct path path;
    return path_at(&path, directory, name) ? name_of_path(&path, use) : UNKNOWN;
}
