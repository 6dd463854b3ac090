/* Each thread's records in the ledger, made when it first needs them. */
#include "probe.h"

#include <sys/stat.h>

#define PEERS_AT_ONCE 8 /* whole cache lines, so that threads share none */

__thread struct self self;
struct mpi_ledger *counting;
int use_cycles, has_other_threads;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static struct thread *idle_threads;

static uint64_t take(uint64_t *taken, uint64_t count)
{
    return __atomic_fetch_add(taken, count, __ATOMIC_RELAXED);
}

/* A new thread carries on with an ended one's records, so they are bounded by the live threads. */
static void retire_thread(void *data)
{
    struct thread *thread = data;
    self.thread = self.owned = NULL;
    if (!counting)
        return; /* perhaps a forked child, in which the lock may be held for good */
    thread->frame = NULL;
    thread->record->since = thread->record->polling_since = thread->record->tid = 0;
    pthread_mutex_lock(&lock);
    thread->next_idle = idle_threads;
    idle_threads = thread;
    pthread_mutex_unlock(&lock);
}

static void create_key(void)
{
    pthread_key_create(&exit_key, retire_thread);
}

static struct thread *claim_thread(void)
{
    pthread_mutex_lock(&lock);
    struct thread *thread = idle_threads;
    if (thread)
        idle_threads = thread->next_idle;
    pthread_mutex_unlock(&lock);
    if (!thread && !(thread = calloc(1, sizeof *thread)))
        return NULL;
    pthread_once(&key_once, create_key);
    pthread_setspecific(exit_key, thread);
    return thread;
}

static void join_ledger(struct thread *thread, struct mpi_ledger *ledger)
{
    map_clear(&thread->sites, free);
    map_clear(&thread->peers, NULL);
    *thread = (struct thread){.ledger = ledger, .random = 1};
    uint64_t number = take(&ledger->status.n_threads, 1);
    if (number) { /* the threads' messages would be counted as one's */
        message_counts = NULL;
        has_other_threads = 1;
    }
    thread->record = number < MAX_THREADS ? &ledger->threads[number] : &thread->spare_record;
}

/* The calling thread, or none if its call is not to be counted. */
struct thread *find_thread(volatile word *frame)
{
    struct mpi_ledger *ledger = LOAD(counting);
    if (!ledger || self.ignored)
        return NULL;
    struct thread *thread = self.owned;
    /* Inside another call, unless an exception or longjmp has left that one's frame behind. */
    if (thread && thread->frame && frame < thread->frame && *thread->frame == LIVE_FRAME)
        return NULL;
    if (!thread && !(thread = self.owned = claim_thread()))
        return NULL;
    if (thread->ledger != ledger)
        join_ledger(thread, ledger);
    thread->frame = NULL;
    thread->record->tid = (uint64_t)syscall(SYS_gettid);
    thread->record->wait_offset = self.wait - thread->record->wait;
    return self.thread = thread;
}

static int64_t find_module(struct mpi_ledger *ledger, const struct object *object)
{
    struct module_record module = {0};
    char *path = realpath(*object->path ? object->path : "/proc/self/exe", NULL);
    struct stat file;
    snprintf(module.path, sizeof module.path, "%s",
             path ? path : *object->path ? object->path : program_invocation_name);
    free(path);
    if (stat(module.path, &file) == 0) {
        module.size = (uint64_t)file.st_size;
        module.mtime_sec = (uint64_t)file.st_mtime;
    }
    pthread_mutex_lock(&lock);
    uint64_t i = 0, used = ledger->status.n_modules;
    while (i < used && strcmp(ledger->modules[i].path, module.path))
        i++;
    if (i == used && i < MAX_MODULES) {
        ledger->modules[i] = module;
        ledger->status.n_modules++;
    }
    pthread_mutex_unlock(&lock);
    return i < MAX_MODULES ? (int64_t)i : FOLDED_MODULE;
}

static void make_record(struct thread *thread, struct site *site, const struct route *route,
                        int64_t module, word offset)
{
    site->number = take(&thread->ledger->status.n_sites, 1);
    if (site->number >= MAX_SITES)
        return; /* the recorder sees that, and warns */
    site->record = &thread->ledger->sites[site->number];
    site->record->module = module;
    site->record->offset = offset;
    snprintf(site->record->call, sizeof site->record->call, "%s", route->name);
    __atomic_thread_fence(__ATOMIC_RELEASE); /* the reader trusts these once it sees a count */
}

struct site *add_site(struct thread *thread, const struct route *route, word caller)
{
    int saved_errno = errno;
    struct site *site = calloc(1, sizeof *site);
    if (!site || !map_put(&thread->sites, site_key(route, caller), site)) {
        free(site);
        return NULL;
    }
    struct object object;
    enum owner owner = object_at(caller, &object) ? owner_of(&object) : OWNER_BINDING;
    if (!caller) {
        make_record(thread, site, route, FOLDED_MODULE, 0);
    } else if (owner != OWNER_MPI && thread->ledger->status.n_sites >= MAX_NAMED_SITES) {
        struct site *folded = map_get(&thread->sites, site_key(route, 0));
        if (folded || (folded = add_site(thread, route, 0)))
            *site = (struct site){.record = folded->record, .number = folded->number};
    } else if (owner == OWNER_PROGRAM) {
        int64_t module = find_module(thread->ledger, &object);
        make_record(thread, site, route, module, caller - object.base);
    } else if (owner != OWNER_MPI) {
        make_record(thread, site, route, NO_MODULE, 0);
    }
    reroute_if_needed(owner);
    errno = saved_errno;
    return site;
}

struct peer_record *add_peer(struct thread *thread, int peer)
{
    if (thread->free_peers == thread->free_peers_end) {
        uint64_t first = take(&thread->ledger->status.n_peers, PEERS_AT_ONCE);
        if (first >= MAX_PEERS)
            return NULL;
        thread->free_peers = &thread->ledger->peers[first];
        thread->free_peers_end = thread->free_peers + PEERS_AT_ONCE;
    }
    if (!map_put(&thread->peers, (uint64_t)peer + 1, thread->free_peers))
        return NULL;
    thread->free_peers->peer = (uint64_t)peer;
    __atomic_thread_fence(__ATOMIC_RELEASE);
    return thread->free_peers++;
}
