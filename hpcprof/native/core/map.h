/* A growing hash map from a non-zero word to a pointer. Its user does any locking. */
#pragma once

#include "base.h"

struct map {
    struct map_slot {
        uint64_t key;
        void *value;
    } *slots;
    uint32_t mask, used;
};

static inline uint32_t hash_of(uint64_t key)
{
    return (uint32_t)(key * 0x9e3779b97f4a7c15u >> 32);
}

static inline struct map_slot *map_slot(const struct map *map, uint64_t key)
{
    uint32_t i = hash_of(key) & map->mask;
    while (unlikely(map->slots[i].key != key) && map->slots[i].key)
        i = (i + 1) & map->mask;
    return &map->slots[i];
}

static inline void *map_get(const struct map *map, uint64_t key)
{
    return map->slots ? map_slot(map, key)->value : NULL;
}

/* Returns 0 when memory has run out. */
static inline int map_put(struct map *map, uint64_t key, void *value)
{
    if (map->used >= map->mask / 2) {
        struct map larger = {NULL, map->mask ? 2 * map->mask + 1 : 63, map->used};
        larger.slots = calloc((size_t)larger.mask + 1, sizeof *larger.slots);
        if (!larger.slots)
            return 0;
        for (uint32_t i = 0; map->slots && i <= map->mask; i++)
            if (map->slots[i].key)
                *map_slot(&larger, map->slots[i].key) = map->slots[i];
        free(map->slots);
        *map = larger;
    }
    struct map_slot *slot = map_slot(map, key);
    map->used += !slot->key;
    *slot = (struct map_slot){key, value};
    return 1;
}

/* Empty the map, passing each value to `release` if there is one. */
static inline void map_clear(struct map *map, void (*release)(void *))
{
    for (uint32_t i = 0; release && map->slots && i <= map->mask; i++)
        release(map->slots[i].value);
    free(map->slots);
    *map = (struct map){0};
}
