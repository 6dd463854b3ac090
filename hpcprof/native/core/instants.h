/* The instants: pseudo-random moments of the wall clock on which all ranks agree without a message.
 *
 * Time is cut into slots of 2 ms, each with one instant. At level L, a cell of 2^L slots keeps one
 * of the two instants that its halves have at level L - 1. store/instants.py computes the same.
 */
#pragma once

#include "clock.h"

#define SLOT_BITS 21
#define MOST_INSTANTS 2048

static inline uint64_t instant_hash(uint64_t cell, unsigned level)
{
    uint64_t x = (cell << 6 | level) * 0x9e3779b97f4a7c15u;
    return (x ^ x >> 32) * 0xbf58476d1ce4e5b9u >> 32;
}

static inline uint64_t instant_of_cell(uint64_t cell, unsigned level)
{
    for (; level; level--)
        cell = 2 * cell + (instant_hash(cell, level) >> 31);
    return cell << SLOT_BITS | instant_hash(cell, 0) >> (32 - SLOT_BITS);
}

static inline uint64_t instant_after(uint64_t wall_ns, unsigned level)
{
    uint64_t cell = wall_ns >> (SLOT_BITS + level), instant = instant_of_cell(cell, level);
    return instant > wall_ns ? instant : instant_of_cell(cell + 1, level);
}

/* The lowest level whose cells are longer than this. */
static inline unsigned instant_level(uint64_t spacing_ns)
{
    return spacing_ns >> SLOT_BITS ? 64 - (unsigned)__builtin_clzll(spacing_ns >> SLOT_BITS) : 0;
}

/* One moment on all three clocks. */
struct reading {
    uint64_t units, ns; /* the ledger's clock, and CLOCK_MONOTONIC */
    int64_t to_wall_ns;
};

static inline struct reading read_clocks(int cycles)
{
    struct reading now;
    for (int attempt = 0; attempt < 4; attempt++) { /* until it was not interrupted */
        now.ns = clock_ns(CLOCK_MONOTONIC);
        now.units = clock_now(cycles);
        uint64_t wall_ns = clock_ns(CLOCK_REALTIME), took_ns = clock_ns(CLOCK_MONOTONIC) - now.ns;
        now.ns += took_ns / 2;
        now.to_wall_ns = (int64_t)(wall_ns - now.ns);
        if (took_ns < 2000)
            break;
    }
    return now;
}

/* Tells a thread that reads the clock anyway when an instant has passed. Nothing has to wake. */
struct metronome {
    struct reading first, latest;
    double ns_per_unit;
    uint64_t next_wall_ns;
};

static inline uint64_t metronome_ns(const struct metronome *m, uint64_t units)
{
    int64_t ago = (int64_t)(m->latest.units - units);
    return m->latest.ns - (uint64_t)(int64_t)((double)ago * m->ns_per_unit);
}

/* Whether an instant has passed up to `end`. Sets `due`, before which there is no need to ask. */
static inline int metronome_ask(struct metronome *m, int cycles, uint64_t end, uint64_t *due)
{
    m->latest = read_clocks(cycles);
    uint64_t elapsed_ns = m->latest.ns - m->first.ns;
    m->ns_per_unit = (double)(elapsed_ns + 1) / (double)(m->latest.units - m->first.units + 1);
    uint64_t wall_ns = metronome_ns(m, end) + (uint64_t)m->latest.to_wall_ns;
    int has_passed = wall_ns >= m->next_wall_ns;
    m->next_wall_ns = instant_after(wall_ns, instant_level(elapsed_ns / MOST_INSTANTS));
    /* A little early, as the wall clock may be running fast. */
    *due = end + (uint64_t)((double)(m->next_wall_ns - wall_ns) * 0.998 / m->ns_per_unit);
    return has_passed;
}
