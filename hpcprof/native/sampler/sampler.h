/* The native sampler: a small program that the recorder starts beside a rank.
 *
 * The kernel copies each running thread's registers and stack into a ring (threads.c). This program
 * finds the callers (unwind.c) in the files that the process has loaded (processes.c, libraries.c),
 * and adds Python's frames (python.c). It sums equal stacks until the recorder asks (totals.c).
 * It is a process of its own, so that a fault here ends neither the rank nor its recorder.
 */
#pragma once

#include "../core/clock.h"
#include "eh_frame.h"

#define MAX_DEPTH 512
#define MAX_PYTHON_DEPTH 128
#define MAX_SAMPLE_FRAMES (1 + MAX_DEPTH + MAX_PYTHON_DEPTH)
#define GENERATED_CODE "[generated]" /* the library of code that is in no file, as from numba */

static inline uint64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

/* libraries.c: the files that hold code, the programs themselves included */

struct span {
    uint64_t start, end;
};

struct library {
    char *path;
    uint64_t inode;
    uint16_t number, rest_frame;
    int was_opened, is_python, is_python_program;
    struct elf_file elf;
    struct eh_frame eh_frame;
    struct span bare_functions[16]; /* the latest of those that have no unwind rule */
    unsigned n_bare_functions;
};

struct library *library_at(const char *path, uint64_t inode);
void library_open(struct library *library, pid_t pid);
const struct rule *library_rule(struct library *library, uint64_t address);
uint64_t library_function(struct library *library, uint64_t address);

/* processes.c: where each process has its code */

struct mapping {
    uint64_t start, end, offset;
    uint64_t bias; /* an address in the process, less the same one in the file */
    int has_bias;
    struct library *library;
};

struct process {
    struct process *next;
    pid_t pid;
    int n_threads, is_python;
    int is_left_out; /* it has become a rank, with a sampler of its own */
    int has_unlisted_threads, is_behind; /* its threads are to be listed now; at the next tick */
    struct mapping *mappings; /* sorted */
    size_t n_mappings;
    uint64_t maps_read_ns, started_ns;
    struct python *python;
    uint64_t high_bytes, high_at_ns, watched_until_ns; /* see growth.c */
};

extern struct process *processes;
struct process *process_of(pid_t pid);
void process_forget_code(struct process *process);
void process_add_code(struct process *process, struct mapping mapping);
void process_read_maps(struct process *process);
const struct mapping *process_code_at(struct process *process, uint64_t address);
size_t process_read(const struct process *process, uint64_t address, void *to, size_t bytes);
void processes_drop_ended(void);

/* unwind.c */

struct snapshot {
    struct registers registers;
    const uint8_t *stack; /* from the stack pointer up */
    size_t stack_bytes;
    int is_fresh; /* the thread has hardly run since, so its stack can still be read */
};

struct function {
    struct library *library; /* none for an address outside all code */
    uint64_t start;
    uint64_t sp; /* its stack pointer */
};

struct callers {
    int depth, is_whole, outgrew_copy;
    struct function functions[MAX_DEPTH]; /* the innermost first */
};

void unwind(struct process *process, const struct snapshot *snapshot, struct callers *callers);

/* python.c */

struct sample;
void python_begin(const char *own_directory, const char *library_directory);
int python_frames(const struct sample *sample, const struct callers *callers, uint16_t *frames);

/* totals.c: what the recorder is told. wire/sampler.py is the reading side. */

enum record_kind {
    LIBRARY_SEEN, LIBRARY_OPENED, FUNCTION, PYTHON_LINE, STACK, END, SIGHTINGS, NEW_HIGH, KEPT_PAGES
};
enum {
    NO_FRAME,      /* before Python's frames: they may not be the callers of the native ones */
    CUT_FRAME,     /* first in a stack that does not reach its thread's start */
    UNKNOWN_FRAME, /* an address outside all code */
    FOLDED_FRAME,
    IMPORT_FRAME,
    OWN_FRAME,     /* for Python frames that are all hpcprof's */
    FIRST_FRAME,
};

struct sample {
    struct process *process;
    pid_t tid;
    uint64_t at_ns, cpu_ns; /* no CPU time: the thread is blocked */
    struct snapshot snapshot;
};

struct status {
    uint64_t own_cpu_ns, lost_ns;
    int32_t sampled_threads, refused_threads, open_error, ring_error;
};

extern struct status status;
void tell(enum record_kind kind, const void *head, size_t head_bytes, const void *rest,
          size_t rest_bytes);
uint16_t python_frame(const char *function, const char *file, uint32_t line);
uint16_t frames_of(const struct sample *sample, uint16_t *frames, int *outgrew_copy);
int totals_add(const struct sample *sample);
int totals_send(int fd, pid_t watched);

/* threads.c, and signalled.c for the samples that a timer signal took */

struct epoll_event;
void threads_begin(int epoll);
uint64_t threads_age_ns(void);
void threads_follow(pid_t pid);
void threads_leave_out(pid_t pid);
void threads_serve(const struct epoll_event *event);
void threads_drain(void);
int threads_at_work(const struct process *process, pid_t *tids, int most);
int signalled_open(const char *address);
void signalled_drain(int fd);

/* growth.c */

void growth_serve(const struct epoll_event *event);
int growth_look(void);
void growth_tick(int epoll);
