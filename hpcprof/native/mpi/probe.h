/* The MPI probe: one library for every MPI that it knows, built without mpi.h.
 *
 *   probe.c    the exported names: MPI_Init, attaching, and the end of MPI
 *   abi.c      which MPI this is, and its constants
 *   calls.c    the wrappers, made from the table in calls.def
 *   routing.c  sending the program's calls to the wrappers
 *   count.c    what a wrapper does, from the steps in count.h
 *   bytes.c    how much a call sends
 *   polls.c    the time in polls, from a sample
 *   spans.c    where the thread was at the instants that all ranks share
 *   peers.c    world ranks, and what is known of requests
 *   threads.c  each thread's records, made at first use
 *   trace.c    recording each call and message, under --trace
 *   communicators.c  a name for each, alike on all its members
 */
#pragma once

#include "../core/map.h"
#include "../core/objects.h"
#include "layout.h"

#pragma GCC visibility push(hidden)

/* ---- abi.c ---- */

struct abi {
    const char *name;
    int wide_handles; /* pointers rather than ints */
    int proc_null, any_source, root, cart, graph;
    int source_in_status; /* counted in ints */
    word in_place;
    word world, self, null_comm, null_window, null_request, done_request, null_type, no_op;
};

/* The library's own functions, which the probe asks and never counts. */
struct mpi_functions {
    int (*Initialized)(int *), (*Finalized)(int *);
    int (*Comm_rank)(word, int *), (*Comm_size)(word, int *), (*Comm_test_inter)(word, int *);
    int (*Comm_group)(word, word *), (*Comm_remote_group)(word, word *);
    int (*Win_get_group)(word, word *), (*Group_free)(word *), (*Group_size)(word, int *);
    int (*Group_translate_ranks)(word, int, const int *, word, int *);
    int (*Comm_create_keyval)(void *, void *, int *, void *), (*Comm_free_keyval)(int *);
    int (*Win_create_keyval)(void *, void *, int *, void *), (*Win_free_keyval)(int *);
    int (*Comm_get_attr)(word, int, void *, int *), (*Comm_set_attr)(word, int, void *);
    int (*Win_get_attr)(word, int, void *, int *), (*Win_set_attr)(word, int, void *);
    int (*Topo_test)(word, int *), (*Cartdim_get)(word, int *);
    int (*Cart_shift)(word, int, int, int *, int *), (*Graph_neighbors_count)(word, int, int *);
    int (*Dist_graph_neighbors_count)(word, int *, int *, int *);
    int (*Type_size_x)(word, int64_t *);
};

extern struct abi abi; /* no name: the library is not known */
extern struct mpi_functions mpi;
extern struct object mpi_library;
extern char mpi_version[256];

void use_scope_of(word address);
void *find_symbol(const char *name);
void *find_next(const char *name, word caller);
void identify_mpi(void);
int type_is_predefined(word type);

INLINE word handle_of(word argument)
{
    return abi.wide_handles ? argument : (uint32_t)argument;
}

INLINE word handle_at(word array, int64_t i)
{
    return abi.wide_handles ? ((const word *)array)[i] : ((const uint32_t *)array)[i];
}

/* ---- calls.c ---- */

/* What an argument is for. calls.def explains the letters. */
enum role {
    BUFFER, COUNT, COUNTS, TYPE, TYPES, IN_COUNT, IN_COUNTS, IN_TYPE, IN_TYPES,
    TO, FROM, ROOT, COMM, WINDOW, NEW_REQUEST, REQUESTS, HOW_MANY, FLAG, OP, N_ROLES
};
enum volume { NOTHING, ONCE, BCAST, SCATTER, TO_EACH, TO_GROUP, TO_NEIGHBORS };
enum form { LARGE = 1, PROFILING = 2, N_FORMS = 4 }; /* MPI_X, MPI_X_c, PMPI_X, PMPI_X_c */

/* One name of one call, and where it leads. */
struct route {
    void *next;                 /* none: the library lacks this name */
    const struct route *stored; /* itself in `routes`; a copy stays in registers by passing this */
    const char *name;
    uint16_t call;
    uint8_t arity, volume, large;
    uint8_t simple;     /* it sends a count of a type, and no other argument matters */
    uint8_t together;   /* a collective */
    uint8_t redirected; /* the dynamic linker now gives out the wrapper */
    int8_t at[N_ROLES]; /* each role's place among the arguments, or -1 */
};

struct call {
    const char *name, *roles;
    enum volume volume;
    void *wrappers[N_FORMS];
};

extern const struct call calls[];
extern const size_t n_calls;
extern struct route routes[][N_FORMS];

void *fortran_wrapper(void *next);

#define HAS(role) (route->at[role] >= 0)
#define ARG(role) (args[route->at[role]])

INLINE int8_t place_of(const char *roles, char letter)
{
    const char *found = __builtin_strchr(roles, letter);
    return found ? (int8_t)(found - roles) : -1;
}

/* Given constants, the compiler works all of this out, and drops what the call has no use for. */
INLINE struct route route_of(size_t call, int form, enum volume volume, const char *roles)
{
#define AT(letter) place_of(roles, letter)
    return (struct route){
        .next = routes[call][form].next,
        .stored = &routes[call][form],
        .call = (uint16_t)call,
        .arity = (uint8_t)__builtin_strlen(roles),
        .volume = volume,
        .large = form & LARGE,
        .simple = volume == ONCE && AT('n') >= 0 && AT('b') < 0 && AT('r') < 0 && AT('k') < 0 &&
                  AT('o') < 0,
        .together = (AT('c') >= 0 || AT('w') >= 0) && AT('p') < 0 && AT('f') < 0,
        .at = {[BUFFER] = AT('b'),      [COUNT] = AT('n'),    [COUNTS] = AT('v'),
               [TYPE] = AT('t'),        [TYPES] = AT('y'),    [IN_COUNT] = AT('N'),
               [IN_COUNTS] = AT('V'),   [IN_TYPE] = AT('T'),  [IN_TYPES] = AT('Y'),
               [TO] = AT('p'),          [FROM] = AT('f'),     [ROOT] = AT('r'),
               [COMM] = AT('c'),        [WINDOW] = AT('w'),   [NEW_REQUEST] = AT('q'),
               [REQUESTS] = AT('Q'),    [HOW_MANY] = AT('k'), [FLAG] = AT('F'),
               [OP] = AT('o')},
    };
#undef AT
}

/* Surplus arguments do no harm, as the caller removes them. */
INLINE int forward(const struct route *route, const word *a)
{
    typedef int few(word, word, word, word, word, word);
    typedef int seven(word, word, word, word, word, word, word);
    typedef int many(word, word, word, word, word, word, word, word, word, word, word, word, word);
    if (route->arity <= 6)
        return ((few *)route->next)(a[0], a[1], a[2], a[3], a[4], a[5]);
    if (__builtin_constant_p(route->arity) && route->arity == 7)
        return ((seven *)route->next)(a[0], a[1], a[2], a[3], a[4], a[5], a[6]);
    return ((many *)route->next)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10],
                                 a[11], a[12]);
}

/* ---- routing.c ---- */

enum owner { OWNER_PROGRAM, OWNER_MPI, OWNER_FORTRAN_BINDING, OWNER_BINDING };

void route_calls(const char *only);
void reroute_if_needed(enum owner new_caller);
void route_init(const char *name, void *wrapper);
enum owner owner_of(const struct object *object);

/* ---- peers.c ---- */

/* The collectives of all communicators and windows that have the same members. */
struct tally {
    uint64_t id; /* alike on all members: their number, above a hash of some of them; 0: unknown */
    uint64_t number, next_meeting;
};

/* What is known of a communicator or a window. */
struct group {
    struct tally *tally; /* none until its first collective */
    int size; /* of the ranks that it can send to */
    int local_size, rank, is_inter;
    int n_neighbors;           /* -1 until asked */
    uint64_t absent_neighbors; /* bits: past the edge of a Cartesian grid */
    uint64_t name;             /* see communicators.c; 0 for a window */
    int world_ranks[];         /* plus two, so that 0 is one not yet asked for */
};

/* A persistent request: what each start of it sends, and whom it then waits for. */
struct persistent {
    int64_t bytes;
    int to, waits_for;
    struct tally *tally; /* of a collective */
};

#define NOT_PERSISTENT ((struct persistent){NO_MESSAGE, NO_PEER, NO_PEER, NULL})

struct thread;

void start_peers(void);
void stop_peers(void);
struct group *group_of(struct thread *thread, word handle, int is_window);
struct tally *find_tally(struct thread *thread, word handle, int is_window);
int count_neighbors(struct group *group, word comm);
int translate_rank(struct thread *thread, word handle, int is_window, int rank);
void keep_persistent(word request, struct persistent what);
struct persistent find_persistent(word request);

extern int world_rank, world_size;
extern uint32_t *message_counts; /* by world rank: see `count_message`; none once they are unsure */
extern uint64_t group_generation;

/* ---- communicators.c ---- */

void name_world(uint64_t world, uint64_t alone);
uint64_t name_of_communicator(word comm); /* 0: not known */

/* Never 0. */
INLINE uint64_t stir(uint64_t hash, uint64_t value)
{
    hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15u + value;
    return (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9u | 1;
}

/* ---- bytes.c ---- */

#define NO_MESSAGE (-1)

int64_t type_size(word type);
int64_t bytes_sent(struct thread *thread, const struct route *route, const word *args);

/* ---- threads.c ---- */

/* A thread's private side of a site. */
struct site {
    struct site_record *record; /* none: MPI is calling itself */
    uint64_t number;
    word type; /* the last predefined one that it sent */
    int64_t type_size;
    /* The rest is for polls. */
    uint32_t skip, skipped;    /* how many to leave untimed: from now, and since `timed_at` */
    uint32_t share;            /* of its loop's time that is spent in it */
    uint64_t timed_at;
    uint64_t run_at, run_wait; /* the clock and the thread's wait as this fruitless run began */
};

struct thread {
    struct mpi_ledger *ledger;
    const volatile word *frame; /* of the wrapper that it is in */
    struct thread_record *record;
    uint64_t due;     /* no instant comes before this */
    uint64_t meeting; /* that the call in progress is, or 0 */
    uint64_t kept;    /* the bits of the record's `posted` that are still pending */
    uint64_t gap_messages; /* the record's `messages` as its latest call ended */
    struct map sites, peers;
    struct peer_record *free_peers, *free_peers_end;
    uint64_t asked_at, off_ns; /* when the kernel was last asked, and its time off the core then */
    long sleeps;
    uint32_t random;
    struct known_group {
        word handle;
        uint64_t generation;
        struct group *group;
        int n_translated;   /* the length of its world_ranks */
        uint32_t tag_shift; /* see `count_message` */
    } groups[16];
    struct thread *next_idle;
    struct thread_record spare_record; /* written, and never read, once the ledger is full */
};

struct self {
    struct thread *thread; /* none while it is ignored */
    word fortran_caller;
    uint64_t wait;
    struct thread *owned;
    int ignored;
};

extern __thread struct self self __attribute__((tls_model("initial-exec")));
extern struct mpi_ledger *counting; /* none: calls pass straight through */
extern int use_cycles;
extern int has_other_threads; /* than the first one to call MPI */

/* What a wrapper leaves in its frame, by which a nested call knows that the frame is live. */
#define LIVE_FRAME ((word)0x6870632d70726f66u)

struct thread *find_thread(volatile word *frame);
struct site *add_site(struct thread *thread, const struct route *route, word caller);
struct peer_record *add_peer(struct thread *thread, int peer);

INLINE struct known_group *place_of_group(struct thread *thread, word handle)
{
    return &thread->groups[hash_of(handle) % COUNT_OF(thread->groups)];
}

INLINE int is_known(const struct known_group *known, word handle)
{
    return known->handle == handle && known->generation == LOAD(group_generation);
}

INLINE uint64_t site_key(const struct route *route, word caller)
{
    return caller << 9 | (route->call + 1u); /* through a pointer, one place can make many calls */
}

/* ---- count.c and probe.c: the kinds of call ---- */

typedef int kind(const struct route *route, const word *args, word caller);

kind on_call, on_poll, on_prepare, on_start, on_free, on_abort, on_finalize;
kind on_make_child, on_make_anew, on_unmake;               /* communicators.c */
kind on_file, on_file_open, on_file_close, on_file_delete; /* files.c */
void tell_file_probe(int is_starting_or_ending_mpi);

void record_abort(int code);

/* ---- spans.c ---- */

void start_spans(void);
uint64_t take_meeting(struct tally *tally);
void note_span(struct thread *thread, uint64_t start, uint64_t end);

/* ---- polls.c ---- */

void start_polls(void);
uint64_t sample_poll(struct thread *thread, struct site *site, uint64_t start, uint64_t end);

#pragma GCC visibility pop
