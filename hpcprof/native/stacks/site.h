/* A line of Python, as numbers. */
#pragma once

#include <stdint.h>

/* Texts are offsets into the text area, which starts with these. */
#define FIRST_TEXTS "\0(other)\0(import)"
enum { NO_TEXT = 0, FOLDED_TEXT = 1, IMPORT_TEXT = 9 };

struct site {
    uint32_t function, file, line;
};

static const struct site FOLDED_SITE = {FOLDED_TEXT, NO_TEXT, 0};
static const struct site IMPORT_SITE = {IMPORT_TEXT, NO_TEXT, 0};
