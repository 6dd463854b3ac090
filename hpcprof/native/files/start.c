/* Starting the probe in a program, and in each of its threads and forks. */
#include "probe.h"

__thread struct self self __attribute__((tls_model("initial-exec")));
struct file_ledger *ledger;
function *nexts[N_CALLS];
int use_cycles, is_python, has_neighbour;

static const char call_names[N_CALLS][20] = {
#define CALL(name, kind, roles) #name,
#include "calls.def"
    "dlopen", "vfork"};

static struct object own, libc;
static unsigned n_libraries;
static uint64_t pid;
static int is_fork;

/* dlsym(RTLD_NEXT) would do, but it may allocate, and the first call may come from malloc. */
static int find_in(const struct object *object, void *is_past_own)
{
    n_libraries += strchr(object->path, '/') && !object_is_own(object);
    is_python |= object_symbol(object, "Py_IsInitialized") != NULL;
    if (!*(int *)is_past_own) {
        if ((*(int *)is_past_own = object_is_own(object)))
            own = *object;
        return 0;
    }
    if (!libc.base && object_symbol(object, "_IO_file_jumps"))
        libc = *object;
    for (int call = 0; call < N_CALLS; call++) {
        const ElfW(Sym) *symbol = nexts[call] ? NULL : object_symbol(object, call_names[call]);
        if (!symbol)
            continue;
        word address = object->base + symbol->st_value;
        if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
            address = ((function *)address)(0);
        nexts[call] = (function *)address;
        /* Before glibc 2.34, libpthread and libdl have some of them. */
        has_neighbour |= !libc.base && !strstr(object->path, "/libpthread") &&
                         !strstr(object->path, "/libdl");
    }
    return 0;
}

static word missing(word unused, ...)
{
    (void)unused;
    errno = ENOSYS;
    return (word)-1;
}

static void find_nexts(void)
{
    int is_past_own = 0;
    n_libraries = 0;
    each_object(find_in, &is_past_own);
    for (int call = 0; call < N_CALLS; call++) {
        if (nexts[call])
            continue;
        /* An older C library lacks it, and programs look for it by name: they must not find it. */
        nexts[call] = missing;
        object_write(&own, &object_symbol(&own, call_names[call])->st_value, &(word){0}, 1);
    }
}

/* For a call that comes before the constructor, from another library's. */
function *find_next(enum call call)
{
    int error = errno;
    find_nexts();
    errno = error;
    return nexts[call];
}

static void in_forked_child(void)
{
    pid = (uint64_t)syscall(SYS_getpid);
    is_fork = 1;
    self.slot = NULL;
    self.who = pid << 32 | pid;
    self.is_main = 0;
}

__attribute__((constructor)) static void start(void)
{
    int error = errno;
    if (!own.base)
        find_nexts();
    const char *setting = getenv(LEDGER_VARIABLE);
    size_t bytes = sizeof *ledger;
    struct file_ledger *found = setting ? ledger_find(setting, &bytes) : NULL;
    /* Without stdio, fclose would go unseen, and the next user of its descriptor be misnamed. */
    if (found && !(libc.base && watch_stdio(&libc))) {
        ADD(found->n_refused, 1);
    } else if (found) {
        ADD(found->n_programs, 1);
        pid = (uint64_t)syscall(SYS_getpid);
        self.who = pid << 32 | pid;
        use_cycles = (int)found->header.cycles;
        pthread_atfork(NULL, NULL, in_forked_child);
        start_trace();
        PUBLISH(ledger, found);
        count_start(n_libraries);
    }
    errno = error;
}

/* For a process that turns out to be a rank: count in its own recorder's ledger from now on. The
 * old one stays mapped, as other threads may be in a call. */
EXPORT void hpcprof_files_move(const char *setting)
{
    size_t bytes = sizeof *ledger;
    struct file_ledger *found = ledger ? ledger_find(setting, &bytes) : NULL;
    if (!found)
        return;
    ADD(found->n_programs, 1);
    is_fork = 0;
    self = (struct self){.who = self.who};
    start_trace();
    PUBLISH(ledger, found);
    forget_range(0, MAX_DESCRIPTORS); /* they hold the old ledger's numbers */
}

struct slot *claim_slot(void)
{
    if (!self.who)
        self.who = pid << 32 | (uint64_t)syscall(SYS_gettid);
    struct slot *slot;
    int tries = 0;
    do
        slot = &ledger->slots[ADD(ledger->n_slots, 1) % MAX_THREADS];
    while (slot->since && ++tries < 16);
    self.is_mpis |= is_mpi_busy;
    slot->time = self.time;
    slot->who = self.who;
    slot->is_main = self.is_main = !is_fork && (uint32_t)self.who == pid;
    return self.slot = slot;
}

int is_vfork_child(void)
{
    return self.called_vfork = (uint64_t)syscall(SYS_getpid) != pid;
}
