/* The formats are in the Linux Standard Base ("Exception Frames") and in DWARF 5, section 6.4. */
#include "eh_frame.h"

#include "cursor.h"

#define MAX_REMEMBERED 8
#define MAX_INDEXED (1 << 19)

/* A function's entry (FDE), with what it takes from the entry that it shares with others (CIE). */
struct entry {
    uint64_t start, bytes, code_factor, data_factor;
    int is_signal_frame;
    struct cursor shared_steps, steps;
};

struct row {
    struct recipe cfa, registers[N_REGISTERS];
};

static uint64_t take_pointer(struct cursor *from, unsigned encoding, uint64_t shift)
{
    static const uint8_t widths[8] = {8, 0, 2, 4, 8};
    uint64_t here = from->at + shift, width = widths[encoding & 7];
    uint64_t value = !width         ? take_leb(from, encoding & 8)
                     : encoding & 8 ? take_signed(from, (unsigned)width)
                                    : take_unsigned(from, (unsigned)width);
    return (encoding & 0x70) == 0x10 ? here + value : value;
}

static struct cursor take_record(struct cursor *from)
{
    return take_part(from, take_unsigned(from, 4));
}

static int read_entry(const struct elf_file *elf, uint64_t offset, uint64_t shift, struct entry *to)
{
    struct cursor file = cursor_at(elf, offset), own = take_record(&file);
    uint64_t back = take_unsigned(&own, 4);
    file = cursor_at(elf, offset + 4 - back);
    struct cursor shared = take_record(&file);
    if (!back || take_unsigned(&shared, 4))
        return 0;
    uint64_t version = take_unsigned(&shared, 1), encoding = 0;
    struct cursor letters = shared;
    while (take_unsigned(&shared, 1))
        continue;
    to->code_factor = take_uleb(&shared);
    to->data_factor = take_sleb(&shared);
    if ((version == 1 ? take_unsigned(&shared, 1) : take_uleb(&shared)) != RETURN_REGISTER)
        return 0;
    to->is_signal_frame = 0;
    int has_extras = take_unsigned(&letters, 1) == 'z';
    struct cursor extras = take_part(&shared, has_extras ? take_uleb(&shared) : 0);
    for (uint64_t letter; has_extras && (letter = take_unsigned(&letters, 1));) {
        if (letter == 'R')
            encoding = take_unsigned(&extras, 1);
        else if (letter == 'P')
            take_pointer(&extras, (unsigned)take_unsigned(&extras, 1), shift);
        else if (letter == 'L')
            take_unsigned(&extras, 1);
        to->is_signal_frame |= letter == 'S';
    }
    to->start = take_pointer(&own, (unsigned)encoding, shift);
    to->bytes = take_pointer(&own, encoding & 15, shift);
    take_part(&own, has_extras ? take_uleb(&own) : 0);
    to->shared_steps = shared;
    to->steps = own;
    return !own.failed && !shared.failed && !extras.failed;
}

static int by_function(const void *a, const void *b)
{
    const int32_t *first = a, *second = b;
    return (*first > *second) - (*first < *second);
}

/* A static program may come without the index that .eh_frame_hdr holds. */
static struct eh_frame make_index(const struct elf_file *elf)
{
    struct eh_frame table = {0};
    Elf64_Shdr section;
    if (!elf_section_named(elf, ".eh_frame", &section))
        return table;
    struct cursor file = cursor_at(elf, section.sh_offset), all = take_part(&file, section.sh_size);
    uint64_t most = section.sh_size / 16 < MAX_INDEXED ? section.sh_size / 16 : MAX_INDEXED;
    int32_t(*index)[2] = all.failed ? NULL : calloc(most + 1, sizeof *index);
    if (!index)
        return table;
    table = (struct eh_frame){(void *)index, 0, section.sh_addr, section.sh_addr - all.at};
    for (struct entry entry; all.at < all.end && table.count < most; take_record(&all))
        if (read_entry(elf, all.at, table.shift, &entry) && entry.bytes) {
            index[table.count][0] = (int32_t)(entry.start - table.base);
            index[table.count++][1] = (int32_t)(all.at - section.sh_offset);
        }
    qsort(index, table.count, sizeof *index, by_function);
    return table;
}

struct eh_frame eh_frame_of(const struct elf_file *elf)
{
    Elf64_Phdr segment;
    for (unsigned i = 0; elf_segment(elf, i, &segment); i++) {
        if (segment.p_type != PT_GNU_EH_FRAME)
            continue;
        struct cursor head = cursor_at(elf, segment.p_offset);
        uint64_t forms = take_unsigned(&head, 4), shift = segment.p_vaddr - segment.p_offset;
        uint64_t first = take_pointer(&head, forms >> 8 & 255, shift);
        uint64_t count = take_pointer(&head, forms >> 16 & 255, shift);
        /* 0x3b, pairs of int32, is the one form of index that linkers write. */
        if (!head.failed && forms >> 24 == 0x3b && count <= (head.end - head.at) / 8)
            return (struct eh_frame){elf->data + head.at, count, segment.p_vaddr,
                                     first - elf_offset_of(elf, first)};
    }
    return make_index(elf);
}

static uint64_t indexed(const struct eh_frame *table, uint64_t i, int column)
{
    int32_t value;
    memcpy(&value, table->index + 8 * i + 4 * column, sizeof value);
    return table->base + (uint64_t)value;
}

static struct recipe recipe_of(enum how how, uint64_t base, uint64_t value)
{
    if (base >= N_REGISTERS || value != (uint64_t)(int32_t)value)
        return (struct recipe){UNCHANGED, UINT8_MAX, 0}; /* which the unwinder refuses */
    return (struct recipe){how, (uint8_t)base, (int32_t)value};
}

static struct recipe take_expression(struct cursor *steps, enum how how)
{
    uint64_t offset = steps->at;
    take_part(steps, take_uleb(steps));
    return recipe_of(how, 0, offset);
}

/* The steps that say where one register is. Gives 0 for any other step. */
static int take_recipe(struct cursor *steps, uint64_t step, uint64_t factor, struct recipe *to)
{
    switch (step) {
    case 0x05: *to = recipe_of(AT_OFFSET, 0, take_uleb(steps) * factor); return 1;
    case 0x07: *to = recipe_of(UNDEFINED, 0, 0); return 1;
    case 0x08: *to = recipe_of(UNCHANGED, 0, 0); return 1;
    case 0x09: *to = recipe_of(IN_REGISTER, take_uleb(steps), 0); return 1;
    case 0x10: *to = take_expression(steps, AT_EXPRESSION); return 1;
    case 0x11: *to = recipe_of(AT_OFFSET, 0, take_sleb(steps) * factor); return 1;
    case 0x14: *to = recipe_of(IS_OFFSET, 0, take_uleb(steps) * factor); return 1;
    case 0x15: *to = recipe_of(IS_OFFSET, 0, take_sleb(steps) * factor); return 1;
    case 0x16: *to = take_expression(steps, IS_EXPRESSION); return 1;
    case 0x2f: *to = recipe_of(AT_OFFSET, 0, -take_uleb(steps) * factor); return 1;
    }
    return 0;
}

/* Likewise for the CFA. */
static int take_cfa(struct cursor *steps, uint64_t step, uint64_t factor, struct recipe *cfa)
{
    uint64_t base = step == 0x0c || step == 0x0d || step == 0x12 ? take_uleb(steps) : cfa->base;
    switch (step) {
    case 0x0c: case 0x0e: *cfa = recipe_of(IN_REGISTER, base, take_uleb(steps)); return 1;
    case 0x12: case 0x13: *cfa = recipe_of(IN_REGISTER, base, take_sleb(steps) * factor); return 1;
    case 0x0d: *cfa = recipe_of(IN_REGISTER, base, (uint64_t)cfa->value); return 1;
    case 0x0f: *cfa = take_expression(steps, IS_EXPRESSION); return 1;
    }
    return 0;
}

/* Change `row` by the steps that hold up to `distance` bytes into the function. */
static int follow(const struct entry *entry, struct cursor steps, uint64_t distance,
                  struct row *row)
{
    struct row initial = *row, remembered[MAX_REMEMBERED];
    int n_remembered = 0;
    for (uint64_t reached = 0; reached <= distance && steps.at < steps.end;) {
        uint64_t step = take_unsigned(&steps, 1), packed = step & 63;
        if (step >> 6 == 1) {
            reached += packed * entry->code_factor;
        } else if (step >= 2 && step <= 4) {
            reached += take_unsigned(&steps, 1u << (step - 2)) * entry->code_factor;
        } else if (step == 0x0a && n_remembered < MAX_REMEMBERED) {
            remembered[n_remembered++] = *row;
        } else if (step == 0x0b && n_remembered) {
            *row = remembered[--n_remembered];
        } else if (step == 0x2e) { /* the size of the arguments */
            take_uleb(&steps);
        } else if (step && step != 0x2d && !take_cfa(&steps, step, entry->data_factor, &row->cfa)) {
            uint64_t number = step >> 6 ? packed : take_uleb(&steps);
            struct recipe recipe = initial.registers[number < N_REGISTERS ? number : 0];
            int restores = step >> 6 == 3 || step == 0x06;
            step = step >> 6 ? 0x05 : step; /* the short form of that step */
            if (!restores && !take_recipe(&steps, step, entry->data_factor, &recipe))
                return 0;
            if (number < N_REGISTERS)
                row->registers[number] = recipe;
        }
    }
    return !steps.failed;
}

struct rule eh_frame_rule(const struct elf_file *elf, const struct eh_frame *table,
                          uint64_t address)
{
    uint64_t low = 0, high = table->count;
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (indexed(table, middle, 0) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    struct rule rule = {.end = low < table->count ? indexed(table, low, 0) : UINT64_MAX};
    struct entry entry;
    if (!low || !read_entry(elf, indexed(table, low - 1, 1) - table->shift, table->shift, &entry) ||
        address < entry.start)
        return rule;
    uint64_t distance = address - entry.start;
    if (distance >= entry.bytes) {
        rule.start = entry.start + entry.bytes;
        return rule;
    }
    struct row row = {0};
    rule.start = entry.start;
    rule.end = entry.start + entry.bytes;
    rule.is_signal_frame = (uint8_t)entry.is_signal_frame;
    rule.found = follow(&entry, entry.shared_steps, UINT64_MAX, &row) &&
                 follow(&entry, entry.steps, distance, &row);
    rule.cfa = row.cfa;
    for (int number = 0, i = 0; number < N_REGISTERS; number++)
        if (KEPT_REGISTERS & BIT(number))
            rule.kept[i++] = row.registers[number];
    return rule;
}
