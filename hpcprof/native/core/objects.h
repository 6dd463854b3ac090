/* The objects that the dynamic linker has loaded: the program and its shared libraries.
 *
 * objects.c reads them. patch.c redirects their calls, by writing to the slots in which they keep
 * the addresses of functions: mostly the global offset table (GOT).
 */
#pragma once

#include "base.h"

#include <dlfcn.h>
#include <link.h>

struct object {
    const char *path; /* empty for the program itself */
    word base, low, high;
    const ElfW(Phdr) *segments;
    int n_segments;
    ElfW(Sym) *symbols;
    const char *names;
    const uint32_t *gnu_hash, *sysv_hash;
    struct {
        const ElfW(Rela) *first, *end;
    } relocations[2];
};

typedef int object_visitor(const struct object *object, void *context); /* non-zero stops */

/* The new value for a slot, or 0 to leave it. `target` is what it holds: 0 if not yet bound. */
typedef word slot_rule(const char *name, word target, const void *context);

int each_object(object_visitor *visit, void *context);
void each_loaded_object(object_visitor *visit, void *context);
int object_at(word address, struct object *found);
ElfW(Sym) *object_symbol(const struct object *object, const char *name);
void *first_definition(const char *name, int *n_definitions);
int object_write(const struct object *object, word *place, const word *values, size_t count);
void object_patch_slots(const struct object *object, slot_rule *rule, const void *context);
int redirect_symbol(const char *name, void *original, void *wrapper);

INLINE int object_holds(const struct object *object, word address)
{
    return address - object->low < object->high - object->low;
}

/* Whether it is the library that this code is built into. */
INLINE int object_is_own(const struct object *object)
{
    return object_holds(object, (word)each_object);
}
