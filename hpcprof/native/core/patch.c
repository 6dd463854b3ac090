/* Redirecting the calls of loaded objects to wrappers. */
#include "objects.h"

#if defined(__x86_64__)
enum { LAZY_SLOT = R_X86_64_JUMP_SLOT, GOT_SLOT = R_X86_64_GLOB_DAT, POINTER = R_X86_64_64 };
#elif defined(__aarch64__)
enum { LAZY_SLOT = R_AARCH64_JUMP_SLOT, GOT_SLOT = R_AARCH64_GLOB_DAT, POINTER = R_AARCH64_ABS64 };
#else
#error "hpcprof patches calls only on x86-64 and aarch64"
#endif

/* Store words, even in read-only pages. Returns 0 where the system forbids that. */
int object_write(const struct object *object, word *place, const word *values, size_t count)
{
    word page_size = (word)sysconf(_SC_PAGESIZE), page = (word)place & -page_size;
    int protection = 0, is_relro = 0;
    for (int i = 0; i < object->n_segments; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        word start = object->base + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_LOAD && (word)place >= start && (word)place < end)
            protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                         (segment->p_flags & PF_X ? PROT_EXEC : 0);
        if (segment->p_type == PT_GNU_RELRO) /* the linker rounds both ends down */
            is_relro |= page >= (start & -page_size) && page < (end & -page_size);
    }
    if (!protection || (word)place % sizeof *place)
        return 0;
    if (is_relro)
        protection &= ~PROT_WRITE;
    int locked = !(protection & PROT_WRITE);
    if (locked && mprotect((void *)page, page_size, protection | PROT_WRITE))
        return 0;
    for (; count && (word)place < page + page_size; count--)
        __atomic_store_n(place++, *values++, __ATOMIC_RELEASE);
    if (locked)
        mprotect((void *)page, page_size, protection);
    return !count || object_write(object, place, values, count);
}

/* Redirect the calls that one object makes: ask `rule` about each slot that names a symbol. */
void object_patch_slots(const struct object *object, slot_rule *rule, const void *context)
{
    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *entry = object->relocations[table].first;
        for (; entry < object->relocations[table].end; entry++) {
            word type = ELF64_R_TYPE(entry->r_info);
            if ((type != LAZY_SLOT && type != GOT_SLOT && type != POINTER) || entry->r_addend)
                continue;
            const ElfW(Sym) *symbol = &object->symbols[ELF64_R_SYM(entry->r_info)];
            word *slot = (word *)(object->base + entry->r_offset);
            word target = (word)slot % sizeof *slot ? 0 : *slot;
            /* Null is a weak reference to a name that is missing. Programs test for that. */
            int unbound = object_holds(object, target);
            if (!target || (unbound && (type != LAZY_SLOT || symbol->st_shndx != SHN_UNDEF)))
                continue;
            word value = rule(object->names + symbol->st_name, unbound ? 0 : target, context);
            if (value && value != target)
                object_write(object, slot, &value, 1);
        }
    }
}

/* Point the symbol table of the object that defines `original` at `wrapper`. That serves whatever
 * is bound from now on: lazy calls, libraries loaded later, and dlsym. Returns 0 on failure. */
int redirect_symbol(const char *name, void *original, void *wrapper)
{
    struct object home;
    ElfW(Sym) *symbol = object_at((word)original, &home) ? object_symbol(&home, name) : NULL;
    /* The linker adds the base back. */
    return symbol && home.base + symbol->st_value == (word)original &&
           object_write(&home, &symbol->st_value, &(word){(word)wrapper - home.base}, 1);
}
