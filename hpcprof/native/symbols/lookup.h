/* The function that holds an address. The nearest one before it would often be the wrong one. */
#pragma once

#include "../core/elf_file.h"

/* Of several names for one function, users know "malloc" and not "__libc_malloc". */
static int is_plainer(const char *name, const char *other)
{
    size_t marks = strspn(name, "_"), other_marks = strspn(other, "_");
    return marks != other_marks ? marks < other_marks : strcspn(name, "@") < strcspn(other, "@");
}

/* The addresses are sorted. A name stays NULL where no function holds the address. */
static void find_functions(const struct elf_file *elf, unsigned table_type,
                           const uint64_t *addresses, size_t count, const char **names)
{
    struct elf_symbols table = elf_symbols_of(elf, table_type);
    for (uint64_t i = 0; i < table.count; i++) {
        Elf64_Sym symbol = elf_symbol(elf, table, i);
        size_t low = 0, high = elf_is_function(symbol) ? count : 0, end = high;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (addresses[middle] < symbol.st_value)
                low = middle + 1;
            else
                high = middle;
        }
        for (; low < end && addresses[low] - symbol.st_value < symbol.st_size; low++) {
            const char *name = elf_symbol_name(elf, table, symbol);
            if (*name && (!names[low] || is_plainer(name, names[low])))
                names[low] = name;
        }
    }
}
