/* Reading DWARF's numbers from a stretch of a file. Past its end, all is 0 and `failed` is set. */
#pragma once

#include "../core/elf_file.h"

struct cursor {
    const uint8_t *data;
    uint64_t at, end; /* offsets in the file */
    int failed;
};

static inline struct cursor cursor_at(const struct elf_file *elf, uint64_t offset)
{
    int outside = offset > elf->bytes;
    return (struct cursor){elf->data, outside ? elf->bytes : offset, elf->bytes, outside};
}

/* Step over the next bytes, and give a cursor for them alone. */
static inline struct cursor take_part(struct cursor *from, uint64_t bytes)
{
    if (bytes > from->end - from->at) {
        from->failed = 1;
        from->at = from->end;
        bytes = 0;
    }
    from->at += bytes;
    return (struct cursor){from->data, from->at - bytes, from->at, from->failed};
}

static inline uint64_t take_unsigned(struct cursor *from, unsigned bytes)
{
    struct cursor part = take_part(from, bytes);
    uint64_t value = 0;
    if (!part.failed)
        memcpy(&value, part.data + part.at, bytes); /* little-endian, as both processors are */
    return value;
}

static inline uint64_t sign_extended(uint64_t value, unsigned bits)
{
    return bits < 64 && value >> (bits - 1) & 1 ? value | ~0ull << bits : value;
}

static inline uint64_t take_signed(struct cursor *from, unsigned bytes)
{
    return sign_extended(take_unsigned(from, bytes), 8 * bytes);
}

static inline uint64_t take_leb(struct cursor *from, int is_signed)
{
    uint64_t value = 0;
    for (unsigned bits = 0; bits < 64; bits += 7) {
        uint64_t byte = take_unsigned(from, 1);
        value |= (byte & 127) << bits;
        if (byte < 128)
            return is_signed ? sign_extended(value, bits + 7) : value;
    }
    from->failed = 1;
    return 0;
}

static inline uint64_t take_uleb(struct cursor *from) { return take_leb(from, 0); }
static inline uint64_t take_sleb(struct cursor *from) { return take_leb(from, 1); }
