/* Reading a running CPython's frames from another thread or process, without the GIL.
 *
 * Any pointer may be stale by the time it is followed. So every read goes through `peek`, and what
 * comes back is checked.
 * All that depends on CPython's version is in this file.
 */
#pragma once

#define FRAMES_ARE_KNOWN (PY_VERSION_HEX < 0x030f0000)
#if FRAMES_ARE_KNOWN

#include "peek.h"

#define Py_BUILD_CORE
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe_structs.h>
#else
#include <internal/pycore_frame.h>
#endif
#undef Py_BUILD_CORE

#if PY_VERSION_HEX >= 0x030e0000
#define FRAME_CODE(frame) ((frame).f_executable.bits & ~(uintptr_t)3) /* less the tag */
#define FRAME_IS_SHIM(frame) ((frame).owner >= FRAME_OWNED_BY_INTERPRETER)
#elif PY_VERSION_HEX >= 0x030d0000
#define FRAME_CODE(frame) ((uintptr_t)(frame).f_executable)
#define FRAME_IS_SHIM(frame) ((frame).owner == FRAME_OWNED_BY_CSTACK)
#elif PY_VERSION_HEX >= 0x030c0000
#define FRAME_CODE(frame) ((uintptr_t)(frame).f_code)
#define FRAME_IS_SHIM(frame) ((frame).owner == FRAME_OWNED_BY_CSTACK)
#else
#define FRAME_CODE(frame) ((uintptr_t)(frame).f_code)
#define FRAME_IS_SHIM(frame) 0
#endif
#if PY_VERSION_HEX >= 0x030d0000
#define FRAME_INSTRUCTION(frame) ((uintptr_t)(frame).instr_ptr)
#else
#define FRAME_INSTRUCTION(frame) ((uintptr_t)(frame).prev_instr)
#endif

#define CODE_HEAD_BYTES offsetof(PyCodeObject, co_code_adaptive)
#define PAGE_BYTES 4096 /* the smallest there is: such a block is mapped whole or not at all */
#define MOST_CHUNKS 4096 /* of a data stack; stale ones could form a circle */

struct frame {
    uintptr_t code, instruction;
};

/* What names a frame's place. Equal bytes mean the same place, so it has no padding. */
struct code_place {
    const void *code, *function, *file, *line_table;
    int32_t first_line, offset;
    int64_t pid;
};

/* Whether `frame` is the oldest on the thread's data stack, or is 0 and that stack is empty. */
static int is_oldest(PyThreadState *thread, uintptr_t frame)
{
    static uintptr_t last_oldest; /* it stays in its place, so few samples need to look */
    if (frame && frame == last_oldest)
        return 1;
    _PyStackChunk *older;
    uintptr_t oldest = 0, top;
    if (!peek(&older, &thread->datastack_chunk, sizeof older) ||
        !peek(&top, &thread->datastack_top, sizeof top))
        return 0;
    for (int steps = 0; older; steps++) {
        /* CPython skips the first word of the first chunk. */
        oldest = (uintptr_t)older + offsetof(_PyStackChunk, data) + sizeof(PyObject *);
        if (steps > MOST_CHUNKS || !peek(&older, &older->previous, sizeof older))
            return 0;
    }
    last_oldest = oldest;
    return frame == (top == oldest ? 0 : oldest);
}

/* From 3.12, a frame that C called leads to its caller through the C stack. Once it has returned,
 * other calls write there, and a walk may find an end where there is none. An end that is found
 * again and again is true: the oldest frame has returned, and its variables are being freed. */
static int is_true_end(PyThreadState *thread, uintptr_t frame)
{
    static uintptr_t last_end;
    static uint64_t repeats;
    repeats = frame == last_end ? repeats + 1 : 0;
    last_end = frame;
    return repeats >= 7 || is_oldest(thread, frame);
}

/* Up to `most` frames, the innermost first. Gives their number, or -1 if the stack moved. */
static int read_frames(PyThreadState *thread, struct frame *frames, int most)
{
    static char page[PAGE_BYTES];
    uintptr_t page_start = 1, at, outermost = 0, passed = 0;
#if PY_VERSION_HEX >= 0x030d0000
    if (!peek(&at, &thread->current_frame, sizeof at))
        return -1;
#else
    _PyCFrame *c_frame;
    if (!peek(&c_frame, &thread->cframe, sizeof c_frame) ||
        !peek(&at, &c_frame->current_frame, sizeof at))
        return -1;
#endif
    int depth = 0;
    for (int steps = 0; at && depth < most; steps++) {
        _PyInterpreterFrame frame;
        size_t bytes = offsetof(_PyInterpreterFrame, localsplus), within = at % PAGE_BYTES;
        /* Callers lie just below their callees: one copy has many, from nearly one moment. */
        if (within + bytes > PAGE_BYTES) {
            if (!peek(&frame, (void *)at, bytes))
                return -1;
        } else {
            if (page_start != at - within && !peek(page, (void *)(at - within), PAGE_BYTES))
                return -1;
            page_start = at - within;
            memcpy(&frame, page + within, bytes);
        }
        if (frame.owner == FRAME_OWNED_BY_THREAD)
            outermost = at;
        if (!(steps & (steps + 1))) /* at each doubling, so that a circle of any length meets it */
            passed = at;
        at = (uintptr_t)frame.previous;
        /* A generator that has just yielded has lost its caller. Stale frames can form a circle. */
        if ((!at && frame.owner == FRAME_OWNED_BY_GENERATOR) || at == passed || steps > 2 * most)
            return -1;
        if (!FRAME_IS_SHIM(frame))
            frames[depth++] = (struct frame){FRAME_CODE(frame), FRAME_INSTRUCTION(frame)};
    }
    return at || is_true_end(thread, outermost) ? depth : -1;
}

/* CPython's own frames that FRAME_IS_SHIM misses: from 3.13, one between a call of a class and its
 * __init__; in 3.12, one on the C stack that was being written over. */
static int is_shim_file(const char *file)
{
    return !strcmp(file, "__init__") || !strcmp(file, "<interpreter trampoline>");
}

/* Before `read_place` is called for each of these frames. */
static void read_places_ahead(const struct frame *frames, int count)
{
    struct iovec codes[MOST_AHEAD];
    int n = 0;
    for (int i = 0; i < count && n < MOST_AHEAD; i++)
        if (!i || frames[i].code != frames[i - 1].code)
            codes[n++] = (struct iovec){(void *)frames[i].code, CODE_HEAD_BYTES};
    peek_ahead(codes, n);
}

static int read_place(struct frame frame, struct code_place *place)
{
    PyCodeObject code;
    size_t bytes = CODE_HEAD_BYTES;
    if (!peek(&code, (void *)frame.code, bytes) || code.ob_base.ob_base.ob_type != peeked.code_type)
        return 0;
    intptr_t offset = (intptr_t)(frame.instruction - frame.code - bytes) / 2;
    /* A new frame points just before its code. Further off, the frame was being replaced. */
    if (offset < -1 || offset >= code.ob_base.ob_size) {
#ifdef Py_GIL_DISABLED
        offset = -1; /* a thread may run its own copy of the bytecode */
#else
        return 0;
#endif
    }
    *place = (struct code_place){(void *)frame.code, code.co_qualname, code.co_filename,
                                 code.co_linetable, code.co_firstlineno, (int32_t)offset,
                                 peeked.pid};
    return 1;
}

#define MAX_TEXT_CHARACTERS 512
#define MAX_TEXT_BYTES (4 * MAX_TEXT_CHARACTERS + 1)

/* A str as UTF-8. Of a long one it takes the end, which tells paths apart. */
static int read_text(const void *address, char text[MAX_TEXT_BYTES])
{
    PyASCIIObject head;
    if (!peek(&head, address, sizeof head) || head.ob_base.ob_type != peeked.text_type ||
        !head.state.compact || head.length < 0)
        return 0;
    size_t width = head.state.kind, length = (size_t)head.length;
    size_t skipped = length > MAX_TEXT_CHARACTERS ? length - MAX_TEXT_CHARACTERS : 0;
    size_t start = head.state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
    Py_UCS4 data[MAX_TEXT_CHARACTERS];
    length -= skipped;
    if ((width != 1 && width != 2 && width != 4) ||
        !peek(data, (const char *)address + start + skipped * width, length * width))
        return 0;
    for (size_t i = 0; i < length; i++) {
        Py_UCS4 point = PyUnicode_READ(width, data, i);
        int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        *text++ = (char)(more ? (0xff80u >> more) | (point >> 6 * more) : point);
        while (more--)
            *text++ = (char)(0x80 | ((point >> 6 * more) & 0x3f));
    }
    *text = 0;
    return 1;
}

static int read_signed_varint(const uint8_t *at, const uint8_t *end)
{
    uint32_t value = 0;
    for (int shift = 0; at < end && shift < 30; shift += 6) {
        value |= (uint32_t)(*at & 63) << shift;
        if (!(*at++ & 64))
            break;
    }
    return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}

/* The place's line, from the table that CPython's Objects/locations.md describes. */
static int read_line(const struct code_place *place)
{
    static uint8_t table[1 << 18];
    PyVarObject head;
    if (!peek(&head, place->line_table, sizeof head) || head.ob_base.ob_type != peeked.bytes_type)
        return 0;
    size_t bytes = Py_MIN((size_t)head.ob_size, sizeof table);
    if (!peek(table, (const char *)place->line_table + offsetof(PyBytesObject, ob_sval), bytes))
        return 0;
    uint32_t line = (uint32_t)place->first_line;
    int offset = 0;
    for (const uint8_t *at = table, *end = table + bytes; at < end; at++) {
        if (!(*at & 0x80)) /* only an entry's first byte has the top bit */
            continue;
        int form = (*at >> 3) & 15;
        if (form == 13 || form == 14)
            line += (uint32_t)read_signed_varint(at + 1, end);
        else if (form == 11 || form == 12)
            line += (uint32_t)form - 10;
        offset += (*at & 7) + 1;
        if (offset > place->offset)
            return (int)(line & INT32_MAX);
    }
    return 0;
}

#endif
