/* Reading the objects that the dynamic linker has loaded. */
#include "objects.h"

struct visit {
    object_visitor *visit;
    void *context;
    unsigned long long loads; /* if set, stop when the linker has since loaded more */
    int overtaken;
};

static void describe(const struct dl_phdr_info *info, struct object *object)
{
    *object = (struct object){.path = info->dlpi_name ? info->dlpi_name : "",
                              .base = info->dlpi_addr,
                              .low = UINTPTR_MAX,
                              .segments = info->dlpi_phdr,
                              .n_segments = info->dlpi_phnum};
    const ElfW(Dyn) *entry = NULL;
    for (int i = 0; i < object->n_segments; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        word start = object->base + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_DYNAMIC)
            entry = (const ElfW(Dyn) *)start;
        if (segment->p_type == PT_LOAD) {
            object->low = start < object->low ? start : object->low;
            object->high = end > object->high ? end : object->high;
        }
    }
    size_t bytes[2] = {0}, n_relative = 0;
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        /* glibc makes these absolute, except in a read-only dynamic section such as the vDSO's. */
        word value = entry->d_un.d_ptr;
        void *place = (void *)(value < object->base ? object->base + value : value);
        switch (entry->d_tag) {
        case DT_SYMTAB: object->symbols = place; break;
        case DT_STRTAB: object->names = place; break;
        case DT_GNU_HASH: object->gnu_hash = place; break;
        case DT_HASH: object->sysv_hash = place; break;
        case DT_RELA: object->relocations[0].first = place; break;
        case DT_JMPREL: object->relocations[1].first = place; break;
        case DT_RELASZ: bytes[0] = value; break;
        case DT_PLTRELSZ: bytes[1] = value; break;
        case DT_RELACOUNT: n_relative = value; break;
        }
    }
    for (int i = 0; i < 2; i++)
        object->relocations[i].end = object->relocations[i].first + bytes[i] / sizeof(ElfW(Rela));
    /* These come first and name no symbol. A large library has megabytes of them. */
    object->relocations[0].first += n_relative;
}

static int visit_one(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    struct visit *visit = data;
    if (visit->loads && visit->loads != info->dlpi_adds)
        return visit->overtaken = 1;
    struct object object;
    describe(info, &object);
    return visit->visit(&object, visit->context);
}

/* A visitor runs under a lock of the linker's, so it must not call dlsym or dlopen. */
int each_object(object_visitor *visit, void *context)
{
    return dl_iterate_phdr(visit_one, &(struct visit){visit, context, 0, 0});
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

/* As each_object, but never one that another thread is still relocating. */
void each_loaded_object(object_visitor *visit, void *context)
{
    struct visit state;
    do {
        state = (struct visit){visit, context, 0, 0};
        dl_iterate_phdr(count_loads, &state.loads);
        Dl_info unused;
        dladdr(each_object, &unused); /* it takes the lock that a dlopen holds throughout */
        dl_iterate_phdr(visit_one, &state);
    } while (state.overtaken);
}

static int copy_if_holding(const struct object *object, void *context)
{
    struct object *found = context;
    if (!object_holds(object, found->low))
        return 0;
    *found = *object;
    return 1;
}

int object_at(word address, struct object *found)
{
    *found = (struct object){.path = "", .low = address, .high = address};
    return each_object(copy_if_holding, found);
}

static int defines(const struct object *object, uint32_t i, const char *name)
{
    const ElfW(Sym) *symbol = &object->symbols[i];
    /* Not strcmp: AddressSanitizer calls the file probe as it starts, before its own is usable. */
    const char *own = object->names + symbol->st_name;
    while (*name && *own == *name)
        own++, name++;
    return *own == *name && symbol->st_shndx != SHN_UNDEF;
}

/* The object's own definition of an exported name, or none. */
ElfW(Sym) *object_symbol(const struct object *object, const char *name)
{
    const uint32_t *table = object->gnu_hash;
    if (!table) {
        for (uint32_t i = 0; object->sysv_hash && i < object->sysv_hash[1]; i++)
            if (defines(object, i, name))
                return &object->symbols[i];
        return NULL;
    }
    uint32_t hash = 5381, n_buckets = table[0], first = table[1];
    for (const char *c = name; *c; c++)
        hash = hash * 33 + (unsigned char)*c;
    const uint32_t *buckets = (const uint32_t *)((const word *)(table + 4) + table[2]);
    const uint32_t *chains = buckets + n_buckets;
    for (uint32_t i = n_buckets ? buckets[hash % n_buckets] : 0; i && i >= first; i++) {
        if ((chains[i - first] | 1) == (hash | 1) && defines(object, i, name))
            return &object->symbols[i];
        if (chains[i - first] & 1)
            break;
    }
    return NULL;
}

struct search {
    const char *name;
    void *first;
    int found;
};

static int note_definition(const struct object *object, void *context)
{
    struct search *search = context;
    const ElfW(Sym) *symbol = object_symbol(object, search->name);
    if (symbol && !object_is_own(object) && !search->found++)
        search->first = (void *)(object->base + symbol->st_value);
    return 0;
}

/* The first in the order of loading, whatever its scope. This library's own does not count. */
void *first_definition(const char *name, int *n_definitions)
{
    struct search search = {name, NULL, 0};
    each_object(note_definition, &search);
    if (n_definitions)
        *n_definitions = search.found;
    return search.first;
}
