/* The ledger of sampled stacks: a bounded tree of times. wire/stack_ledger.py is the reading side.
 *
 * Only the sampling thread writes. Nodes and texts are appended and never move.
 */
#pragma once

#include "../core/ledger.h"
#include "site.h"

#define MAX_NODES 6144
#define TEXT_AREA_BYTES (1 << 18)
#define MAX_SIGHTINGS 2048 /* a ring */
#define SLOTS 16384 /* of each hash table; never more than half full */

struct node {
    int32_t parent;
    struct site site;
    uint64_t ns[2]; /* working, waiting */
};

/* A recent sample. */
struct sighting {
    uint64_t ns;
    int32_t node;
    uint16_t region; /* a path in the same process's ledger of regions */
    uint16_t flags;
};

enum {
    SEEN_IN_WAIT_REGION = 1,
    SEEN_WAITING = 2, /* there, or in a call */
    SEEN_COLLECTING = 4,
    SEEN_ASLEEP = 8,
    SEEN_BLOCKED = 16, /* in the kernel, as for a disk */
    SEEN_NO_STATE = 32,
};

/* Python's garbage collections. The thread that collects writes these. */
struct collections {
    uint64_t since_ns; /* of the one in progress, or 0 */
    uint64_t ns, counts, longest_ns;
};

struct stacks_ledger {
    struct ledger_header header;
    uint64_t own_cpu_ns, samples, n_nodes, thread_id;
    uint32_t version; /* of the three fields below: odd while they are being written */
    struct site here;
    uint64_t since_ns, seen_ns;
    struct node nodes[MAX_NODES];
    char texts[TEXT_AREA_BYTES];
    uint64_t n_sightings;
    struct sighting sightings[MAX_SIGHTINGS];
    struct collections collections;
};

struct tree {
    struct stacks_ledger *ledger;
    uint32_t n_texts, text_bytes;
    uint32_t text_slots[SLOTS];
    uint16_t node_slots[SLOTS]; /* a node's number plus one */
};

static int same_site(struct site a, struct site b) { return !memcmp(&a, &b, sizeof a); }

static void tree_begin(struct tree *tree, struct stacks_ledger *ledger)
{
    tree->ledger = ledger;
    memcpy(ledger->texts, FIRST_TEXTS, sizeof FIRST_TEXTS);
    tree->text_bytes = sizeof FIRST_TEXTS;
}

static uint32_t tree_text(struct tree *tree, const char *text)
{
    size_t bytes = strlen(text) + 1;
    uint32_t slot = hash_bytes(text, bytes, 0) % SLOTS;
    for (; tree->text_slots[slot]; slot = (slot + 1) % SLOTS)
        if (!strcmp(tree->ledger->texts + tree->text_slots[slot], text))
            return tree->text_slots[slot];
    if (tree->n_texts == SLOTS / 2 || tree->text_bytes + bytes > TEXT_AREA_BYTES)
        return FOLDED_TEXT;
    memcpy(tree->ledger->texts + tree->text_bytes, text, bytes);
    tree->text_slots[slot] = tree->text_bytes;
    tree->text_bytes += (uint32_t)bytes;
    tree->n_texts++;
    return tree->text_slots[slot];
}

/* The child's number. It is made if there are fewer than `limit` nodes; otherwise -1. */
static int tree_child(struct tree *tree, int parent, struct site site, uint64_t limit)
{
    struct stacks_ledger *ledger = tree->ledger;
    struct node wanted = {parent, site, {0, 0}};
    size_t key_bytes = offsetof(struct node, ns);
    uint32_t slot = hash_bytes(&wanted, key_bytes, 0) % SLOTS;
    for (; tree->node_slots[slot]; slot = (slot + 1) % SLOTS)
        if (!memcmp(&ledger->nodes[tree->node_slots[slot] - 1], &wanted, key_bytes))
            return tree->node_slots[slot] - 1;
    uint64_t number = ledger->n_nodes;
    if (number >= limit)
        return -1;
    ledger->nodes[number] = wanted;
    tree->node_slots[slot] = (uint16_t)(number + 1);
    PUBLISH(ledger->n_nodes, number + 1);
    return (int)number;
}

/* Add time to a path, outermost site first, and give its node or -1. What has no room goes to
 * "(other)" where it branches. */
static int tree_add(struct tree *tree, const struct site *path, int depth, int waiting,
                    uint64_t ns, uint64_t elapsed_ns)
{
    /* Each doubling of the run frees more nodes, so that start-up cannot take them all. Half are
     * kept back, as each node may come to need an "(other)". */
    uint64_t doublings = 63 - (uint64_t)__builtin_clzll(1 + elapsed_ns / 1000000000u);
    uint64_t limit = 768 + 160 * doublings;
    if (limit > MAX_NODES / 2 - 1)
        limit = MAX_NODES / 2 - 1;
    int node = -1;
    for (int i = 0; i < depth; i++) {
        int child = tree_child(tree, node, path[i], limit);
        if (child < 0) {
            node = tree_child(tree, node, FOLDED_SITE, MAX_NODES);
            break;
        }
        node = child;
    }
    if (node >= 0) {
        uint64_t *total = &tree->ledger->nodes[node].ns[waiting];
        __atomic_store_n(total, *total + ns, __ATOMIC_RELAXED);
    }
    return node;
}

static void tree_sight(struct tree *tree, struct sighting sighting)
{
    struct stacks_ledger *ledger = tree->ledger;
    ledger->sightings[ledger->n_sightings % MAX_SIGHTINGS] = sighting;
    PUBLISH(ledger->n_sightings, ledger->n_sightings + 1);
}

static void tree_set_here(struct tree *tree, struct site site, uint64_t now_ns)
{
    struct stacks_ledger *ledger = tree->ledger;
    __atomic_add_fetch(&ledger->version, 1, __ATOMIC_SEQ_CST);
    if (!same_site(ledger->here, site)) {
        ledger->here = site;
        ledger->since_ns = now_ns;
    }
    ledger->seen_ns = now_ns;
    __atomic_add_fetch(&ledger->version, 1, __ATOMIC_SEQ_CST);
}
