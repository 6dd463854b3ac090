#include "sampler.h"

#include <limits.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#define MAX_LIBRARIES 2048
#define CACHED_RULES 2048

static struct library *libraries[MAX_LIBRARIES];
static uint16_t n_libraries;

/* None once there are too many. */
struct library *library_at(const char *path, uint64_t inode)
{
    for (int i = 0; i < n_libraries; i++)
        if (libraries[i]->inode == inode && !strcmp(libraries[i]->path, path))
            return libraries[i];
    size_t bytes = strlen(path);
    struct library *library;
    if (n_libraries == MAX_LIBRARIES || !(library = calloc(1, sizeof *library + bytes + 1)))
        return NULL;
    library->path = memcpy(library + 1, path, bytes);
    const char *name = strrchr(path, '/');
    library->is_python_program = name && starts_with(name, "/python");
    library->is_python = library->is_python_program || (name && starts_with(name, "/libpython3"));
    library->inode = inode;
    library->number = n_libraries;
    tell(LIBRARY_SEEN, NULL, 0, path, bytes);
    return libraries[n_libraries++] = library;
}

static struct elf_file map_file(const struct library *library, pid_t pid)
{
    char inside[PATH_MAX + 32]; /* the process may be in a container */
    snprintf(inside, sizeof inside, "/proc/%d/root%s", pid, library->path);
    int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK, fd = open(inside, flags);
    if (fd < 0)
        fd = open(library->path, flags);
    struct stat file;
    void *data = MAP_FAILED;
    /* With another inode it has been rebuilt since it was loaded, and would give wrong names. */
    if (fd >= 0 && !fstat(fd, &file) && S_ISREG(file.st_mode) && file.st_ino == library->inode)
        data = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (data == MAP_FAILED)
        return elf_file_of(NULL, 0);
    int64_t opened[] = {library->number, file.st_size, file.st_mtime};
    tell(LIBRARY_OPENED, opened, sizeof opened, NULL, 0);
    return elf_file_of(data, (uint64_t)file.st_size);
}

/* Only a library that a sample has met is opened, which spares a shared file system. */
void library_open(struct library *library, pid_t pid)
{
    if (library->was_opened)
        return;
    library->was_opened = 1;
    const Elf64_Ehdr *vdso = (const void *)getauxval(AT_SYSINFO_EHDR); /* the same in all */
    if (vdso && !strcmp(library->path, "[vdso]"))
        library->elf = elf_file_of(vdso, vdso->e_shoff + vdso->e_shnum * sizeof(Elf64_Shdr));
    else if (library->path[0] == '/')
        library->elf = map_file(library, pid);
    library->eh_frame = eh_frame_of(&library->elf);
}

/* The result holds until the next call. */
const struct rule *library_rule(struct library *library, uint64_t address)
{
    static struct cached_rule {
        const struct library *library;
        uint64_t address;
        struct rule rule;
    } cache[CACHED_RULES];
    uint64_t hash = (address + library->number) * 0x9e3779b97f4a7c15u;
    struct cached_rule *cached = &cache[(hash >> 40) % CACHED_RULES];
    if (cached->library != library || cached->address != address)
        *cached = (struct cached_rule){library, address,
                                       eh_frame_rule(&library->elf, &library->eh_frame, address)};
    return &cached->rule;
}

/* Narrow a gap between unwind rules to the symbol that holds the address, or to what none holds. */
static struct span narrow(const struct elf_file *elf, struct span gap, uint64_t address)
{
    for (int i = 0; i < 2; i++) {
        struct elf_symbols table = elf_symbols_of(elf, i ? SHT_DYNSYM : SHT_SYMTAB);
        for (uint64_t j = 0; j < table.count; j++) {
            Elf64_Sym symbol = elf_symbol(elf, table, j);
            uint64_t start = symbol.st_value, end = start + symbol.st_size;
            if (!elf_is_function(symbol))
                continue;
            if (start <= address && address < end)
                return (struct span){start, end};
            if (end <= address && end > gap.start)
                gap.start = end;
            if (start > address && start < gap.end)
                gap.end = start;
        }
    }
    return gap;
}

/* Where the function that holds an address starts. Assembly, as in OpenBLAS, often has no rule. */
uint64_t library_function(struct library *library, uint64_t address)
{
    const struct rule *rule = library_rule(library, address);
    if (rule->found)
        return rule->start;
    struct span *known = library->bare_functions;
    for (size_t i = 0; i < COUNT_OF(library->bare_functions); i++)
        if (known[i].start <= address && address < known[i].end)
            return known[i].start;
    known += library->n_bare_functions++ % COUNT_OF(library->bare_functions);
    *known = narrow(&library->elf, (struct span){rule->start, rule->end}, address);
    return known->start;
}
