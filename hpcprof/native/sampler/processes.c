#include "sampler.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/uio.h>

#define MAX_MAPPINGS 8192

struct process *processes;

struct process *process_of(pid_t pid)
{
    struct process *process = processes;
    while (process && process->pid != pid)
        process = process->next;
    if (!process && (process = calloc(1, sizeof *process))) {
        *process = (struct process){.next = processes, .pid = pid, .has_unlisted_threads = 1};
        processes = process;
    }
    return process;
}

void process_forget_code(struct process *process)
{
    free(process->python);
    process->python = NULL;
    process->is_python = 0;
    process->n_mappings = 0;
}

void processes_drop_ended(void)
{
    for (struct process **link = &processes, *process; (process = *link);) {
        if (process->n_threads || getpgid(process->pid) >= 0) {
            link = &process->next;
            continue;
        }
        *link = process->next;
        process_forget_code(process);
        free(process->mappings);
        free(process);
    }
}

/* The first mapping that ends above the address. */
static size_t first_above(const struct process *process, uint64_t address)
{
    size_t low = 0, high = process->n_mappings;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (process->mappings[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* It takes the place of all that it overlaps. */
void process_add_code(struct process *process, struct mapping mapping)
{
    size_t first = first_above(process, mapping.start), last = first, count = process->n_mappings;
    while (last < count && process->mappings[last].start < mapping.end)
        last++;
    if (!mapping.library || count == MAX_MAPPINGS)
        return;
    struct mapping *all = realloc(process->mappings, (count + 1) * sizeof *all);
    if (!all)
        return;
    memmove(all + first + 1, all + last, (count - last) * sizeof *all);
    all[first] = mapping;
    process->mappings = all;
    process->n_mappings = count + 1 - (last - first);
    process->is_python |= mapping.library->is_python_program;
}

void process_read_maps(struct process *process)
{
    char line[PATH_MAX + 128], rights[5];
    process->maps_read_ns = now_ns();
    snprintf(line, sizeof line, "/proc/%d/maps", process->pid);
    FILE *maps = fopen(line, "re");
    while (maps && fgets(line, sizeof line, maps)) {
        struct mapping mapping = {0};
        uint64_t inode;
        int path = 0;
        line[strcspn(line, "\n")] = 0;
        if (strstr(line, "xp ") &&
            sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
                   &mapping.start, &mapping.end, rights, &mapping.offset, &inode, &path) == 5 &&
            rights[2] == 'x') {
            mapping.library = library_at(line[path] ? line + path : GENERATED_CODE, inode);
            process_add_code(process, mapping);
        }
    }
    if (maps)
        fclose(maps);
}

static uint64_t bias_of(const struct mapping *mapping)
{
    Elf64_Phdr segment;
    uint64_t file_start = mapping->start - mapping->offset;
    for (unsigned i = 0; elf_segment(&mapping->library->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
            segment.p_offset < mapping->end - file_start &&
            mapping->offset < segment.p_offset + segment.p_filesz)
            return file_start + segment.p_offset - segment.p_vaddr;
    return file_start;
}

/* The mapping that holds an address, with its library opened; or none. */
const struct mapping *process_code_at(struct process *process, uint64_t address)
{
    size_t i = first_above(process, address);
    if (i == process->n_mappings || process->mappings[i].start > address)
        return NULL;
    struct mapping *mapping = &process->mappings[i];
    if (!mapping->has_bias) {
        library_open(mapping->library, process->pid);
        mapping->bias = bias_of(mapping);
        mapping->has_bias = 1;
    }
    return mapping;
}

/* Gives the number of bytes read. The process is not stopped. */
size_t process_read(const struct process *process, uint64_t address, void *to, size_t bytes)
{
    struct iovec here = {to, bytes}, there = {(void *)address, bytes};
    ssize_t done = process_vm_readv(process->pid, &here, 1, &there, 1, 0);
    return done < 0 ? 0 : (size_t)done;
}
