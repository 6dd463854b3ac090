/* Making a path absolute, from its text alone: asking the file system would add to its load. */
#include "probe.h"

#define N_KEPT 8
#define KEPT_BYTES 240
#define KEPT_FOR (1u << 21) /* in the ledger's units: about a millisecond on x86-64 */

/* Directories that paths start from. They expire, as nftw and rename change them unseen. */
static struct kept_directory {
    uint32_t version; /* odd while it is written */
    int fd;
    uint64_t at; /* 0: empty */
    char text[KEPT_BYTES];
} kept[N_KEPT + 1];

static struct kept_directory *place_of(int fd)
{
    return &kept[fd == AT_FDCWD ? N_KEPT : (unsigned)fd % N_KEPT];
}

void forget_directory(int fd)
{
    if (place_of(fd)->fd == fd)
        place_of(fd)->at = 0;
}

void forget_directories(void)
{
    for (int i = 0; i < N_KEPT; i++)
        kept[i].at = 0;
}

uint64_t hash_text(uint64_t hash, const char *text, size_t length)
{
    uint64_t part = 0;
    for (; length >= 8; text += 8, length -= 8) {
        __builtin_memcpy(&part, text, 8);
        hash = mix(hash, part);
    }
    for (part = 1; length; length--)
        part = part << 8 | (uint8_t)*text++;
    return mix(hash, part);
}

/* `name` may lie in the path's own text, further on. */
static void append(struct path *path, const char *name)
{
    while (*name && !path->is_cut) {
        if (*name == '/') {
            name++;
            continue;
        }
        size_t length = (size_t)(strchrnul(name, '/') - name), at = path->ends[path->depth];
        if (name[0] == '.' && length <= 2 && name[length - 1] == '.') {
            path->depth -= length == 2 && path->depth;
        } else if (path->depth == MAX_DEPTH || at + 1 + length >= MAX_PATH_BYTES) {
            path->is_cut = 1;
        } else {
            path->hashes[path->depth + 1] = hash_text(path->hashes[path->depth], name, length);
            path->ends[++path->depth] = (uint16_t)(at + 1 + length);
            path->text[at] = '/';
            if (name != path->text + at + 1)
                memmove(path->text + at + 1, name, length);
        }
        name += length;
    }
}

static void start_at_root(struct path *path)
{
    path->depth = path->is_cut = path->ends[0] = 0;
    path->hashes[0] = 0;
}

/* What the kernel calls a descriptor's file. A long name is cut. */
static long ask_kernel(char *text, int fd)
{
    char link[32] = "/proc/self/cwd";
    if (fd != AT_FDCWD) {
        char *digit = link + 14;
        memcpy(link + 11, "fd/", 3);
        for (int rest = fd; rest >= 10; rest /= 10)
            digit++;
        for (int rest = fd; digit >= link + 14; rest /= 10)
            *digit-- = (char)('0' + rest % 10);
    }
    long length = fd == AT_FDCWD ? syscall(SYS_getcwd, text, MAX_PATH_BYTES) - 1 : -1;
    if (length < 0)
        length = syscall(SYS_readlinkat, AT_FDCWD, link, text, MAX_PATH_BYTES + 1);
    if (length > 10 && !memcmp(text + length - 10, " (deleted)", 10))
        length -= 10;
    if (length >= 0)
        text[length] = 0;
    return length;
}

static int find_directory(char *text, int fd)
{
    struct kept_directory *place = place_of(fd);
    uint32_t version = LOAD(place->version);
    uint64_t now = clock_now(use_cycles);
    if (!(version & 1) && place->fd == fd && now - place->at < KEPT_FOR) {
        memcpy(text, place->text, KEPT_BYTES);
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        if (place->version == version)
            return 1;
    }
    int is_ours = !(version & 1) && SWAP(place->version, &version, version + 1);
    if (is_ours) /* before asking, so that a chdir or a close meanwhile empties it again */
        place->fd = fd, place->at = now;
    long length = ask_kernel(text, fd);
    int is_found = length > 0 && text[0] == '/';
    if (is_ours) {
        if (is_found && length < KEPT_BYTES)
            memcpy(place->text, text, (size_t)length + 1);
        else
            place->at = 0;
        PUBLISH(place->version, version + 2);
    }
    return is_found;
}

/* Returns 0 if the directory is not known. */
int path_at(struct path *path, int directory, const char *name)
{
    start_at_root(path);
    if (*name != '/') {
        if ((directory < 0 && directory != AT_FDCWD) || !find_directory(path->text, directory))
            return 0;
        append(path, path->text);
    }
    append(path, name);
    path->text[path->ends[path->depth]] = 0;
    return 1;
}

/* Returns 0 for a socket or a pipe, and -1 for a descriptor that is not open. */
int path_of_descriptor(struct path *path, int fd)
{
    start_at_root(path);
    if (fd < 0 || ask_kernel(path->text, fd) < 0)
        return -1;
    if (path->text[0] != '/' || starts_with(path->text, "/memfd:"))
        return 0;
    append(path, path->text);
    path->text[path->ends[path->depth]] = 0;
    return 1;
}
