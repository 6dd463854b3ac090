/* The probe's life: it sleeps until MPI starts, or until it is attached to an MPI that has. */
#include "trace.h"

#define NOTICE_BYTES offsetof(struct mpi_ledger, threads)

static enum { MPI_UNSEEN, MPI_STARTING, MPI_RUNNING, MPI_OVER } state;
static struct mpi_ledger *ledger;
static size_t ledger_bytes;
static char address[108];
static int address_is_chosen; /* by attaching, which overrides the environment */
static int is_routed, is_fork;
static pthread_t main_thread; /* the one that started MPI, or attached */
static uint64_t paused_at;
static void (*finalize_callback)(void);
static int (*can_call_back)(void);

static uint64_t now(void)
{
    return clock_now(use_cycles);
}

/* A thread may still hold pointers into the ledger, so blank pages take its place for good. */
static void let_go_of_ledger(void)
{
    PUBLISH(counting, NULL);
    if (ledger)
        mmap(ledger, ledger_bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    ledger = NULL;
}

static void in_forked_child(void)
{
    is_fork = 1;
    finalize_callback = NULL;
    let_go_of_ledger();
}

static void set_stage(enum stage stage)
{
    PUBLISH(ledger->status.stage, stage);
}

static int create_ledger(size_t bytes)
{
    int fd;
    ledger = ledger_create(LEDGER_MPI, ledger_bytes = bytes, use_cycles, &fd);
    return fd;
}

/* Hand the recorder a new ledger. If nothing can be counted, it holds just the reason. */
static void open_ledger(int is_starting)
{
    if (!*address)
        return;
    use_cycles = clock_cycles_are_sound();
    start_spans();
    int fd = abi.name ? create_ledger(sizeof *ledger) : -1, can_count = fd >= 0;
    if (!can_count && (fd = create_ledger(NOTICE_BYTES)) < 0)
        return;
    struct status_record *status = &ledger->status;
    status->world_rank = status->world_size = -1;
    status->init_at = is_starting ? now() : 0;
    snprintf(status->abi, sizeof status->abi, "%s", abi.name ? abi.name : "");
    snprintf(status->library, sizeof status->library, "%s", mpi_version);
    if (!can_count)
        snprintf(status->not_observed, sizeof status->not_observed, "%s",
                 abi.name       ? "`ulimit -v` or `ulimit -f` leaves no room for the counters"
                 : *mpi_version ? "its library has neither MPICH's ABI nor Open MPI's"
                                : "its MPI routines are serial stubs, or older than MPI 3");
    if (ledger_hand_over(fd, address) || !can_count)
        let_go_of_ledger();
}

/* With MPI running: count if there is a ledger, and see MPI_Finalize if anyone wants to. */
static void watch_mpi(void)
{
    if (!is_routed && ledger) {
        name_world(1, 1);
        start_trace();
        start_peers();
        start_polls();
        route_calls(NULL);
        is_routed = 1;
    } else if (!is_routed && finalize_callback) {
        route_calls("Finalize");
    }
    if (ledger && !counting) {
        ledger->status.world_rank = world_rank;
        ledger->status.world_size = world_size;
        ledger->status.running_at = paused_at = now();
        main_thread = pthread_self();
        set_stage(STAGE_RUNNING);
        PUBLISH(counting, ledger);
    }
}

static int mpi_says(int (*ask)(int *))
{
    int answer = 0;
    return ask && !ask(&answer) && answer;
}

static void watch_forks(void)
{
    static int is_watching;
    if (!is_watching++)
        pthread_atfork(NULL, NULL, in_forked_child);
}

static void choose_address(void)
{
    const char *inherited = getenv(LEDGER_ADDRESS_VARIABLE);
    if (!address_is_chosen && inherited)
        snprintf(address, sizeof address, "%s", inherited);
    address_is_chosen = 1;
}

static int init(const char *name, word caller, word argc, word argv, word wanted, word given)
{
    int (*next)(word, word, word, word) = find_next(name, caller);
    if (!next)
        return 1; /* the program has no MPI, and only found this name here */
    choose_address();
    /* A tool's MPI_Init comes back here for PMPI_Init. */
    if (state != MPI_UNSEEN || (!*address && !finalize_callback))
        return next(argc, argv, wanted, given);

    state = MPI_STARTING;
    is_fork = 0;
    watch_forks();
    use_scope_of(caller);
    if (!find_symbol("PMPI_Initialized"))
        use_scope_of((word)next);
    identify_mpi();
    open_ledger(1);
    tell_file_probe(1);
    int result = next(argc, argv, wanted, given), saved_errno = errno;
    tell_file_probe(0);
    if (mpi_says(mpi.Initialized)) {
        state = MPI_RUNNING;
        watch_mpi();
    } else {
        state = MPI_UNSEEN; /* stubs beside a real MPI, which may yet be started */
        if (ledger)
            strcpy(ledger->status.not_observed, "MPI_Init did not start the MPI library");
        let_go_of_ledger();
    }
    errno = saved_errno;
    return result;
}

/* Fortran's MPI_INIT calls one of these too. Each has a private name, whose address is surely the
 * probe's own. */
#define INIT(name)                                                                                 \
    static int probe_##name(word argc, word argv, word wanted, word given)                         \
    {                                                                                              \
        return init(#name, (word)__builtin_return_address(0), argc, argv, wanted, given);          \
    }                                                                                              \
    EXPORT int name(word, word, word, word) __attribute__((alias("probe_" #name)));
INIT(MPI_Init)
INIT(MPI_Init_thread)
INIT(PMPI_Init)
INIT(PMPI_Init_thread)

int on_finalize(const struct route *route, const word *args, word caller)
{
    (void)caller;
    if (state != MPI_RUNNING || is_fork)
        return forward(route, args);
    state = MPI_OVER;
    PUBLISH(counting, NULL);
    if (ledger) {
        ledger->status.finalize_at = now();
        set_stage(STAGE_FINALIZE);
    }
    if (finalize_callback && can_call_back())
        finalize_callback();
    stop_peers();
    tell_file_probe(1);
    int result = forward(route, args);
    tell_file_probe(0);
    if (ledger) {
        ledger->status.done_at = now();
        set_stage(STAGE_DONE);
    }
    return result;
}

void record_abort(int code)
{
    if (!ledger || ledger->status.stage == STAGE_ABORTED)
        return;
    ledger->status.abort_code = code;
    ledger->status.abort_at = now();
    set_stage(STAGE_ABORTED);
    ledger_ask_for_batch(address);
}

static int copy_if_mpi4py(const struct object *object, void *found)
{
    if (owner_of(object) != OWNER_BINDING)
        return 0;
    *(word *)found = object->low;
    return 1;
}

/* For a probe that comes late. An MPI that is loaded later still will bind to MPI_Init here. */
static void look_for_mpi(void)
{
    watch_forks();
    word library = state == MPI_UNSEEN ? (word)first_definition("PMPI_Initialized", NULL) : 0;
    if (!library)
        return;
    each_object(copy_if_mpi4py, &library);
    use_scope_of(library);
    identify_mpi();
    if (mpi_says(mpi.Initialized)) {
        state = mpi_says(mpi.Finalized) ? MPI_OVER : MPI_RUNNING;
        return;
    }
    route_init("MPI_Init", probe_MPI_Init);
    route_init("MPI_Init_thread", probe_MPI_Init_thread);
    route_init("PMPI_Init", probe_PMPI_Init);
    route_init("PMPI_Init_thread", probe_PMPI_Init_thread);
}

/* Count from zero for the recorder at this address, or with none, stop. */
EXPORT void hpcprof_attach(const char *recorder)
{
    if (recorder && ledger && !strcmp(recorder, address))
        return;
    if (ledger)
        ledger->status.detached_at = now();
    let_go_of_ledger();
    snprintf(address, sizeof address, "%s", recorder ? recorder : "");
    address_is_chosen = 1;
    if (!recorder || (is_fork && state != MPI_UNSEEN))
        return;
    look_for_mpi();
    if (state == MPI_RUNNING) {
        open_ledger(0);
        watch_mpi();
    }
}

/* `callback` is called ahead of the real MPI_Finalize, provided that `is_safe` then agrees. */
EXPORT void hpcprof_before_finalize(void (*callback)(void), int (*is_safe)(void))
{
    can_call_back = is_safe;
    finalize_callback = callback;
    if (!callback)
        return;
    look_for_mpi();
    if (state == MPI_RUNNING && !is_fork)
        watch_mpi();
}

/* The calling thread's running total of time in finished MPI calls, in the ledger's units. */
EXPORT uint64_t *hpcprof_thread_wait(void)
{
    return &self.wait;
}

/* For the stack sampler. The result points at the calling thread's state, or at none. At `offset`
 * in that state is a pointer that is set while the thread is in a counted call, timed or not. */
EXPORT const void *hpcprof_thread_call(size_t *offset)
{
    *offset = offsetof(struct thread, frame);
    return &self.thread;
}

/* While the main thread does hpcprof's own business, the program neither works nor waits. */
EXPORT void hpcprof_ignore_thread(int on)
{
    if (counting && !on != !self.ignored && pthread_equal(pthread_self(), main_thread)) {
        if (on)
            paused_at = now();
        else
            ledger->status.paused += now() - paused_at;
    }
    self.ignored = on;
    self.thread = NULL;
}

/* AddressSanitizer refuses to start behind a preloaded library, unless it is told not to check.
 * ASAN_OPTIONS says so too, but a job's script may overwrite that variable. */
EXPORT __attribute__((no_sanitize_address)) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
