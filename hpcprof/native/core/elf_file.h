/* Reading a 64-bit ELF file that lies in memory. It may be damaged, so every read is checked. */
#pragma once

#include "base.h"

#include <elf.h>

struct elf_file {
    const uint8_t *data;
    uint64_t bytes;
    Elf64_Ehdr header;
};

struct elf_symbols {
    uint64_t offset, count, names, names_bytes;
};

static inline int elf_holds(const struct elf_file *elf, uint64_t offset, uint64_t bytes)
{
    return offset <= elf->bytes && bytes <= elf->bytes - offset;
}

/* Copies, because a damaged offset need not be aligned. */
static inline int elf_read(const struct elf_file *elf, uint64_t offset, void *to, uint64_t bytes)
{
    return elf_holds(elf, offset, bytes) && memcpy(to, elf->data + offset, bytes);
}

/* What is not such a file is taken as an empty one. */
static inline struct elf_file elf_file_of(const void *data, uint64_t bytes)
{
    struct elf_file elf = {.data = data, .bytes = bytes};
    if (!elf_read(&elf, 0, &elf.header, sizeof elf.header) ||
        memcmp(elf.header.e_ident, ELFMAG "\2", SELFMAG + 1))
        memset(&elf, 0, sizeof elf);
    return elf;
}

static inline int elf_segment(const struct elf_file *elf, unsigned i, Elf64_Phdr *segment)
{
    return i < elf->header.e_phnum &&
           elf_read(elf, elf->header.e_phoff + i * sizeof *segment, segment, sizeof *segment);
}

static inline int elf_section(const struct elf_file *elf, unsigned i, Elf64_Shdr *section)
{
    return i < elf->header.e_shnum &&
           elf_read(elf, elf->header.e_shoff + i * sizeof *section, section, sizeof *section);
}

/* A text in a table of them, or "". */
static inline const char *elf_text(const struct elf_file *elf, uint64_t table, uint64_t bytes,
                                   uint64_t at)
{
    if (!elf_holds(elf, table, bytes) || at >= bytes)
        return "";
    const char *text = (const char *)elf->data + table + at;
    return memchr(text, 0, bytes - at) ? text : "";
}

static inline int elf_section_named(const struct elf_file *elf, const char *name, Elf64_Shdr *found)
{
    Elf64_Shdr names;
    if (elf_section(elf, elf->header.e_shstrndx, &names))
        for (unsigned i = 0; elf_section(elf, i, found); i++)
            if (!strcmp(elf_text(elf, names.sh_offset, names.sh_size, found->sh_name), name))
                return 1;
    return 0;
}

/* Where in the file an address is, as the linker gave it. Past the end if nowhere. */
static inline uint64_t elf_offset_of(const struct elf_file *elf, uint64_t address)
{
    Elf64_Phdr segment;
    for (unsigned i = 0; elf_segment(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
            return segment.p_offset + (address - segment.p_vaddr);
    return UINT64_MAX;
}

/* The table of SHT_SYMTAB or SHT_DYNSYM. It is empty if the file has none. */
static inline struct elf_symbols elf_symbols_of(const struct elf_file *elf, unsigned type)
{
    Elf64_Shdr table, names;
    for (unsigned i = 0; elf_section(elf, i, &table); i++)
        if (table.sh_type == type && elf_holds(elf, table.sh_offset, table.sh_size) &&
            elf_section(elf, table.sh_link, &names))
            return (struct elf_symbols){table.sh_offset, table.sh_size / sizeof(Elf64_Sym),
                                        names.sh_offset, names.sh_size};
    return (struct elf_symbols){0, 0, 0, 0};
}

static inline Elf64_Sym elf_symbol(const struct elf_file *elf, struct elf_symbols table, uint64_t i)
{
    Elf64_Sym symbol;
    memcpy(&symbol, elf->data + table.offset + i * sizeof symbol, sizeof symbol);
    return symbol;
}

static inline const char *elf_symbol_name(const struct elf_file *elf, struct elf_symbols table,
                                          Elf64_Sym symbol)
{
    return elf_text(elf, table.names, table.names_bytes, symbol.st_name);
}

static inline int elf_is_function(Elf64_Sym symbol)
{
    return symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC;
}

/* The address of a symbol that the file exports, or 0. */
static inline uint64_t elf_exported(const struct elf_file *elf, const char *name)
{
    struct elf_symbols table = elf_symbols_of(elf, SHT_DYNSYM);
    for (uint64_t i = 0; i < table.count; i++) {
        Elf64_Sym symbol = elf_symbol(elf, table, i);
        if (symbol.st_shndx != SHN_UNDEF && !strcmp(elf_symbol_name(elf, table, symbol), name))
            return symbol.st_value;
    }
    return 0;
}
