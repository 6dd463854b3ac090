/* A file's unwind table, .eh_frame: for each address, where its function's caller was saved.
 *
 * The CFA (canonical frame address) is the stack pointer as it was before the call.
 */
#pragma once

#include "../core/elf_file.h"
#include "snapshot.h"

enum how {
    UNCHANGED,
    UNDEFINED,
    AT_OFFSET,     /* saved at the CFA plus `value` */
    IS_OFFSET,     /* equal to the CFA plus `value` */
    IN_REGISTER,   /* equal to the register `base` plus `value` */
    AT_EXPRESSION, /* saved where the expression at the file offset `value` says */
    IS_EXPRESSION,
};

struct recipe {
    uint8_t how, base;
    int32_t value;
};

struct rule {
    uint64_t start, end; /* of the function; with no rule, of the gap between two that have one */
    uint8_t found, is_signal_frame;
    struct recipe cfa, kept[N_KEPT]; /* in the order of KEPT_REGISTERS */
};

struct eh_frame {
    const uint8_t *index; /* sorted pairs of int32, from `base`: a function, and its entry */
    uint64_t count, base;
    uint64_t shift; /* an address in the table, less its offset in the file */
};

struct eh_frame eh_frame_of(const struct elf_file *elf);
struct rule eh_frame_rule(const struct elf_file *elf, const struct eh_frame *table,
                          uint64_t address);
