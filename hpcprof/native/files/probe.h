/* The file probe: a preloaded library that counts what each file costs.
 *
 *   start.c        finding the next definition of each call, and mapping the ledger
 *   calls.c        the wrappers, made from the table in calls.def
 *   count.h        timing and counting a call
 *   stdio.c        the calls that stdio makes inside the C library
 *   loading.c      exec, dlopen and vfork
 *   descriptors.c  which file each descriptor is
 *   paths.c        making a path absolute
 *   names.c        the row that a path counts in: its own, a pattern's or a group's
 *   guests.c       what the MPI probe and the timer of regions add
 *   trace.c        recording each call, under --trace
 *
 * Any of this may run in a signal handler, inside malloc, or in the child of a fork. So nothing
 * here allocates or locks, and the probe's own system calls are raw: no cancellation points.
 */
#pragma once

#include "../core/objects.h"
#include "layout.h"

#define ADD(counter, amount) __atomic_fetch_add(&(counter), (amount), __ATOMIC_RELAXED)
#define SWAP(place, expected, value)                                                               \
    __atomic_compare_exchange_n(&(place), expected, value, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)

#pragma GCC visibility push(hidden)

/* ---- start.c ---- */

enum call {
#define CALL(name, kind, roles) CALL_##name,
#include "calls.def"
#undef CALL
    CALL_dlopen,
    CALL_vfork,
    N_CALLS
};

/* The dots only tell a variadic function, such as open, that no argument is a float. */
typedef word function(word, ...);

struct self {
    struct slot *slot;
    uint64_t who;
    uint64_t time;       /* in finished calls, so that a call can leave out those inside it */
    uint64_t region_key; /* as the timer knows the region of its latest call */
    uint64_t started_at, ended_at; /* of its latest call, under --trace */
    uint32_t last_count; /* the file and operation that were counted last */
    uint16_t region;
    uint8_t is_main, called_vfork;
    uint8_t is_mpis; /* it called MPI_Init or MPI_Finalize, or first used a file during one */
};

extern __thread struct self self __attribute__((tls_model("initial-exec")));
extern struct file_ledger *ledger; /* none: calls pass straight through */
extern function *nexts[N_CALLS];
extern int use_cycles, is_python;
extern int is_mpi_busy;   /* in MPI_Init or MPI_Finalize */
extern int has_neighbour; /* another library wraps some of these calls, behind this one */

function *find_next(enum call call);
struct slot *claim_slot(void);
int is_vfork_child(void);

INLINE function *next_of(enum call call)
{
    return likely(nexts[call]) ? nexts[call] : find_next(call);
}

/* The child of a vfork has the parent's memory but descriptors of its own, so it must not count. */
INLINE int is_counting(void)
{
    return likely(ledger) && !(unlikely(self.called_vfork) && is_vfork_child());
}

/* ---- paths.c ---- */

#define MAX_PATH_BYTES 1024 /* a signal handler's stack may be small */
#define MAX_DEPTH 32

/* An absolute path without . and .., and a hash of each of its beginnings. */
struct path {
    int depth;
    int is_cut; /* too long: it is somewhere below this directory */
    uint16_t ends[MAX_DEPTH + 1];
    uint64_t hashes[MAX_DEPTH + 1];
    char text[MAX_PATH_BYTES + 8];
};

int path_at(struct path *path, int directory, const char *name);
int path_of_descriptor(struct path *path, int fd);
void forget_directory(int fd);
void forget_directories(void);

INLINE uint64_t mix(uint64_t hash, uint64_t value)
{
    __uint128_t product = (__uint128_t)(hash ^ value ^ 0x2545f4914f6cdd1du) * 0x9e3779b97f4a7c15u;
    return ((uint64_t)product ^ (uint64_t)(product >> 64)) + (hash << 1);
}

uint64_t hash_text(uint64_t hash, const char *text, size_t length);

/* ---- names.c ---- */

enum use { FOR_READING, FOR_WRITING, AS_STANDARD_STREAM };

unsigned name_of_path(const struct path *path, enum use use);
unsigned name_of_region(const char *text, size_t length);
void count_distinct(unsigned file, uint64_t hash);

/* ---- descriptors.c ---- */

#define MAX_DESCRIPTORS 65536 /* higher ones are looked up at each call */

extern uint16_t descriptors[MAX_DESCRIPTORS];

unsigned look_up(int fd);
unsigned file_opened(int fd, int directory, const char *name, int flags);
unsigned file_named(int directory, const char *name, enum use use);
void set_file(int fd, unsigned file);
void forget_range(unsigned first, unsigned last);

INLINE unsigned known_file(int fd)
{
    return likely((unsigned)fd < MAX_DESCRIPTORS) ? descriptors[fd] : UNKNOWN;
}

INLINE unsigned file_of(int fd)
{
    unsigned file = known_file(fd);
    return likely(file != UNKNOWN) ? file : look_up(fd);
}

/* ---- stdio.c, loading.c and guests.c ---- */

int watch_stdio(const struct object *libc);
void count_start(unsigned n_libraries);
void note_exec(const char *program);

extern uint64_t (*region_now)(void);
void add_to_region(unsigned file, uint64_t time);

/* ---- trace.c ---- */

extern int is_tracing;
void start_trace(void);
void trace_file_call(unsigned file, enum operation operation, uint64_t time, uint64_t bytes);

#pragma GCC visibility pop
