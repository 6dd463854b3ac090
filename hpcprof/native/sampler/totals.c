/* Numbering frames, summing equal stacks, and telling the recorder. */
#include "sampler.h"

#include <sys/socket.h>

#define MAX_FRAMES 12288 /* beyond them, each library still gets one for all its other functions */
#define FRAME_SLOTS 16384
#define STACK_SLOTS 16384
#define STACK_AREA_BYTES (1 << 20)
#define MAX_SIGHTINGS 2048 /* in one answer */
#define MAPS_PAUSE_NS 50000000
#define RECENT_NS 20000000 /* Python's frames from so much later are still a fair sample */

struct stack {
    int32_t pid, tid;
    uint64_t cpu_ns, latest_ns;
    uint32_t samples;
    uint16_t depth, number;
    uint16_t frames[]; /* the native ones and then Python's, each from the outermost in */
};

/* One sample of the thread whose place is wanted, or of a process's first thread. */
struct sighting {
    uint64_t at_ns, stack; /* which of this answer's summed stacks */
};

struct status status;
static struct sighting sightings[MAX_SIGHTINGS];
static uint32_t n_sightings;
static pid_t watched_tid;

static char *unsent;
static size_t unsent_bytes, unsent_room;
static uint16_t n_frames = FIRST_FRAME;
static uint64_t stack_area[STACK_AREA_BYTES / 8];
static uint32_t stack_slots[STACK_SLOTS], n_stacks, used_words;

static void append(const void *data, size_t bytes)
{
    if (unsent_bytes + bytes > unsent_room &&
        !(unsent = realloc(unsent, unsent_room = 2 * (unsent_bytes + bytes))))
        exit(1);
    if (bytes)
        memcpy(unsent + unsent_bytes, data, bytes);
    unsent_bytes += bytes;
}

void tell(enum record_kind kind, const void *head, size_t head_bytes, const void *rest,
          size_t rest_bytes)
{
    uint16_t start[] = {kind, (uint16_t)(head_bytes + rest_bytes)};
    append(start, sizeof start);
    append(head, head_bytes);
    append(rest, rest_bytes);
}

static uint64_t mix(uint64_t hash, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++) /* FNV-1a */
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3u;
    return hash ^ hash >> 32;
}

/* A frame's number, by the hash of the record that describes it. NO_FRAME if there is no room. */
static uint16_t number_frame(enum record_kind kind, const void *record, size_t bytes)
{
    static uint64_t hashes[FRAME_SLOTS];
    static uint16_t numbers[FRAME_SLOTS];
    uint64_t hash = mix(0xcbf29ce484222325u + kind, record, bytes), slot = hash % FRAME_SLOTS;
    while (numbers[slot] && hashes[slot] != hash)
        slot = (slot + 1) % FRAME_SLOTS;
    if (!numbers[slot] && n_frames < MAX_FRAMES) {
        hashes[slot] = hash;
        numbers[slot] = n_frames++;
        tell(kind, record, bytes, NULL, 0);
    }
    return numbers[slot];
}

uint16_t python_frame(const char *function, const char *file, uint32_t line)
{
    char record[sizeof line + 2 * 2050];
    memcpy(record, &line, sizeof line);
    char *end = stpcpy(stpcpy(record + sizeof line, function) + 1, file);
    uint16_t number = number_frame(PYTHON_LINE, record, (size_t)(end - record));
    return number ? number : FOLDED_FRAME;
}

static uint16_t native_frame(struct function function)
{
    struct library *library = function.library;
    if (!library)
        return UNKNOWN_FRAME;
    int64_t record[] = {library->number, (int64_t)function.start};
    uint16_t number = library->elf.bytes ? number_frame(FUNCTION, record, sizeof record) : NO_FRAME;
    if (!number && !library->rest_frame) {
        record[1] = -1;
        tell(FUNCTION, record, sizeof record, NULL, 0);
        library->rest_frame = n_frames++;
    }
    return number ? number : library->rest_frame;
}

static size_t words_of(const struct stack *stack)
{
    return (sizeof *stack + stack->depth * sizeof *stack->frames + 7) / 8;
}

/* The total for a thread's stack, or none if there is no room. */
static struct stack *total_of(const struct stack *wanted, const uint16_t *frames)
{
    size_t bytes = wanted->depth * sizeof *frames;
    uint64_t slot = mix((uint64_t)wanted->tid << 8, frames, bytes) % STACK_SLOTS;
    for (; stack_slots[slot]; slot = (slot + 1) % STACK_SLOTS) {
        struct stack *stack = (void *)(stack_area + stack_slots[slot] - 1);
        if (stack->tid == wanted->tid && stack->depth == wanted->depth &&
            !memcmp(stack->frames, frames, bytes))
            return stack;
    }
    if (n_stacks == STACK_SLOTS / 4 * 3 || used_words + words_of(wanted) > COUNT_OF(stack_area))
        return NULL;
    struct stack *stack = memcpy(stack_area + used_words, wanted, sizeof *wanted);
    memcpy(stack->frames, frames, bytes);
    stack_slots[slot] = used_words + 1;
    used_words += (uint32_t)words_of(stack);
    stack->number = (uint16_t)n_stacks++;
    return stack;
}

/* Gives how many there are: the native ones and then Python's, each from the outermost in. */
uint16_t frames_of(const struct sample *sample, uint16_t *frames, int *outgrew_copy)
{
    static struct callers callers;
    struct process *process = sample->process;
    uint16_t depth = 0, lines[MAX_PYTHON_DEPTH];
    unwind(process, &sample->snapshot, &callers);
    /* A thread may have loaded a library before it was followed. */
    uint64_t pause_ns = callers.functions[0].library ? 100ull * MAPS_PAUSE_NS : MAPS_PAUSE_NS;
    if (!callers.is_whole && sample->at_ns > process->maps_read_ns + pause_ns) {
        process_read_maps(process);
        unwind(process, &sample->snapshot, &callers);
    }
    int is_recent = sample->snapshot.is_fresh || now_ns() - sample->at_ns < RECENT_NS;
    int n_lines = is_recent ? python_frames(sample, &callers, lines) : 0;
    if (!callers.is_whole)
        frames[depth++] = CUT_FRAME;
    while (callers.depth--) {
        struct function function = callers.functions[callers.depth];
        frames[depth++] = native_frame(function);
        /* Many programs are linked with Python, as LAMMPS is, and never start it. */
        process->is_python |= function.library && function.library->is_python;
    }
    for (int i = 0; i < n_lines; i++)
        frames[depth++] = lines[i];
    if (outgrew_copy)
        *outgrew_copy = callers.outgrew_copy;
    return depth;
}

/* Gives whether the stack was deeper than the copy of it. */
int totals_add(const struct sample *sample)
{
    const struct process *process = sample->process;
    uint16_t frames[MAX_SAMPLE_FRAMES];
    int outgrew_copy;
    struct stack wanted = {process->pid, sample->tid, 0, sample->at_ns, 0, 0, 0}, *total;
    wanted.depth = frames_of(sample, frames, &outgrew_copy);
    if (!sample->cpu_ns) {
        tell(STACK, &wanted, sizeof wanted, frames, wanted.depth * sizeof *frames);
    } else if ((total = total_of(&wanted, frames))) {
        total->cpu_ns += sample->cpu_ns;
        total->latest_ns = sample->at_ns;
        total->samples++;
        if ((sample->tid == watched_tid || sample->tid == process->pid) &&
            n_sightings < MAX_SIGHTINGS)
            sightings[n_sightings++] = (struct sighting){sample->at_ns, total->number};
    } else {
        status.lost_ns += sample->cpu_ns;
    }
    return outgrew_copy;
}

/* Send all that is new since the last time. Gives 0 if the recorder is gone. */
int totals_send(int fd, pid_t watched)
{
    for (uint32_t word = 0; word < used_words;) {
        const struct stack *stack = (void *)(stack_area + word);
        tell(STACK, stack, sizeof *stack + stack->depth * sizeof *stack->frames, NULL, 0);
        word += (uint32_t)words_of(stack);
    }
    tell(SIGHTINGS, sightings, n_sightings * sizeof *sightings, NULL, 0);
    watched_tid = watched;
    if (n_stacks)
        memset(stack_slots, 0, sizeof stack_slots);
    n_stacks = used_words = n_sightings = 0;
    tell(END, &status, sizeof status, NULL, 0);
    for (ssize_t sent = 0, more; (size_t)sent < unsent_bytes; sent += more)
        if ((more = send(fd, unsent + sent, unsent_bytes - (size_t)sent, MSG_NOSIGNAL)) < 0)
            return 0;
    unsent_bytes = 0;
    return 1;
}
