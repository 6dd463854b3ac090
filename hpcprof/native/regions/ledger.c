/* The ledger that the timer writes to, and the call paths and phases in it. */
#include "timer.h"

#define INDEX_SIZE (2 * MAX_PATHS)

static struct region_ledger unshared; /* where counts go while no recorder reads them */
struct region_ledger *ledger = &unshared;
uint64_t generation;

/* Kept here as well as in the ledger, which a forked child's parent goes on changing. */
static uint32_t n_paths, n_phases;
static uint16_t path_index[INDEX_SIZE];

static int is_named(const struct label *label, const char *name, size_t length)
{
    return label->length == length && !memcmp(label->name, name, length);
}

static void set_name(struct label *label, const char *name, size_t length)
{
    label->length = (uint16_t)length;
    memcpy(label->name, name, length);
}

void ledger_start(void)
{
    generation += (uint64_t)1 << 32;
    memset(path_index, 0, sizeof path_index);
    set_name(&ledger->labels[FOLDED], FOLDED_NAME, strlen(FOLDED_NAME));
    ledger->totals[FOLDED].shortest = UINT64_MAX;
    ledger->n_paths = n_paths = FOLDED + 1;
    n_phases = 0;
}

uint32_t path_find(uint32_t parent, const char *name, size_t length)
{
    const struct label *above = &ledger->labels[parent];
    if (parent == FOLDED || is_named(&ledger->labels[FOLDED], name, length))
        return FOLDED;
    if (parent != TOP && is_named(above, name, length))
        return parent; /* recursion stays in one row */

    uint32_t at = hash_bytes(name, length, parent) % INDEX_SIZE;
    for (; path_index[at]; at = (at + 1) % INDEX_SIZE) {
        const struct label *label = &ledger->labels[path_index[at]];
        if (label->parent == parent && is_named(label, name, length))
            return path_index[at];
    }
    if (n_paths == MAX_PATHS || above->depth == MAX_DEPTH)
        return FOLDED;

    uint32_t path = n_paths;
    ledger->labels[path].parent = parent;
    ledger->labels[path].depth = above->depth + 1;
    set_name(&ledger->labels[path], name, length);
    ledger->totals[path].shortest = UINT64_MAX;
    path_index[at] = (uint16_t)path;
    PUBLISH(ledger->n_paths, ++n_paths);
    return path;
}

/* The present ledger's number for a path of an earlier one. */
uint32_t path_carry(const struct region_ledger *old, uint32_t path)
{
    if (path <= FOLDED)
        return path;
    const struct label *label = &old->labels[path];
    return path_find(path_carry(old, label->parent), label->name, label->length);
}

static struct phase_row *phase_find(const char *name, size_t length)
{
    if (n_phases >= MAX_PHASES) {
        for (uint32_t i = 0; i < MAX_PHASES; i++)
            if (is_named(&ledger->phases[i].label, name, length))
                return &ledger->phases[i];
        name = FOLDED_NAME, length = strlen(FOLDED_NAME);
    }
    for (uint32_t i = 0; i < n_phases; i++)
        if (is_named(&ledger->phases[i].label, name, length))
            return &ledger->phases[i];
    struct phase_row *row = &ledger->phases[n_phases];
    memset(row, 0, sizeof *row);
    set_name(&row->label, name, length);
    PUBLISH(ledger->n_phases, ++n_phases);
    return row;
}

struct phase_row *phase_add(const char *name, size_t length, double time_sec, double samples)
{
    struct phase_row *row = phase_find(name, length);
    struct phase_totals totals = row->totals[row->epochs % 2];
    totals.time_sec += time_sec;
    totals.samples += samples;
    if (samples > 0 && time_sec > 0)
        totals.rate_sum += samples / time_sec, totals.rated += 1;
    row->totals[(row->epochs + 1) % 2] = totals;
    PUBLISH(row->epochs, row->epochs + 1);
    return row;
}

static void let_go_of(struct region_ledger *old)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (old != &unshared && !LOAD(n_naming))
        munmap(old, sizeof *old);
}

/* Count from zero in a new ledger, and give it to a recorder. 0 on success. */
int ledger_attach(const char *address)
{
    int fd;
    struct region_ledger *old = ledger;
    struct region_ledger *fresh = ledger_create(LEDGER_REGIONS, sizeof *fresh, in_cycles, &fd);
    if (!fresh)
        return -1;
    ledger = fresh;
    ledger_start();
    trace_start();
    uint64_t now = clock_now(in_cycles);
    threads_carry(now);
    entries_carry(old, now);
    let_go_of(old);
    return ledger_hand_over(fd, address);
}

/* Also runs in a forked child, where another thread may have been anywhere: follow no pointer. */
void ledger_detach(void)
{
    struct region_ledger *old = ledger;
    if (old == &unshared)
        return;
    memcpy(unshared.labels, old->labels, n_paths * sizeof *old->labels);
    n_phases = 0;
    ledger = &unshared;
    let_go_of(old);
}
