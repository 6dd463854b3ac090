/* What other parts of hpcprof tell the probe: the region that a thread is in, and MPI-IO calls. */
#include "../core/files.h"
#include "count.h"

#define MAX_REGION_BYTES 256
#define MAX_HANDLES 256

EXPORT files_regions hpcprof_files_regions;
EXPORT files_mpi_io hpcprof_files_mpi_io;
EXPORT files_mpi_busy hpcprof_files_mpi_busy;

uint64_t (*region_now)(void);
static size_t (*region_name)(uint64_t, char *, size_t);

void hpcprof_files_regions(uint64_t (*now)(void), size_t (*name)(uint64_t, char *, size_t))
{
    region_name = name;
    PUBLISH(region_now, now);
}

static __attribute__((noinline)) void find_region(uint64_t key)
{
    char text[MAX_REGION_BYTES];
    self.region = (uint16_t)name_of_region(text, region_name(key, text, sizeof text));
    self.region_key = key;
}

void add_to_region(unsigned file, uint64_t time)
{
    uint64_t region_key = region_now();
    if (!region_key)
        return;
    if (region_key != self.region_key)
        find_region(region_key);
    uint64_t key = (uint64_t)self.region << 16 | file, first = mix(key, 0) % MAX_CELLS;
    for (uint64_t at = first; self.region && at < first + 32; at++) {
        struct cell *cell = &ledger->cells[at % MAX_CELLS];
        uint64_t there = cell->key;
        if (!there && SWAP(cell->key, &there, key))
            ADD(ledger->n_cells, 1), there = key;
        if (there == key) {
            ADD(cell->time, time);
            return;
        }
    }
}

int is_mpi_busy;

void hpcprof_files_mpi_busy(int is_busy)
{
    is_mpi_busy = is_busy;
    self.is_mpis |= is_busy;
}

/* An MPI_File is a pointer in both families of MPI, and is null once it is closed. */
static struct open_file {
    word handle;
    unsigned file;
} open_files[MAX_HANDLES];

static struct open_file *find_handle(word handle)
{
    for (int i = 0; handle && i < MAX_HANDLES; i++)
        if (open_files[i].handle == handle)
            return &open_files[i];
    return NULL;
}

static void keep_handle(word handle, unsigned file)
{
    struct open_file *place = find_handle(handle);
    for (int i = 0; !place && i < MAX_HANDLES; i++)
        if (SWAP(open_files[i].handle, &(word){0}, handle))
            place = &open_files[i];
    if (place)
        place->file = file;
}

/* ROMIO takes the type of file system before a colon, as in "lustre:/scratch/out". */
static const char *without_driver(const char *path)
{
    size_t length = strspn(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ2");
    return length > 1 && path[length] == ':' ? path + length + 1 : path;
}

int hpcprof_files_mpi_io(int (*run)(void *), void *context, const char *path, const word *handle)
{
    if (!is_counting())
        return run(context);
    int error = errno;
    struct open_file *known = !path && handle ? find_handle(*handle) : NULL;
    unsigned file = path    ? file_named(AT_FDCWD, without_driver(path), FOR_WRITING)
                    : known ? known->file
                            : UNKNOWN;
    errno = error;
    if (file <= NOT_A_FILE)
        return run(context);
    struct timing timing;
    begin(&timing, OP_MPI, file, -1, NULL);
    int result = run(context);
    add_time(file, OP_MPI, end(&timing));
    ADD(ledger->totals[file].mpi_calls, 1);
    ADD(ledger->totals[file].mpi_time, self.time - timing.time_before);
    if (path && handle && !result)
        keep_handle(*handle, file);
    else if (known && *handle != known->handle) /* closed */
        PUBLISH(known->handle, 0);
    return result;
}
