/* The cost of loading shared libraries, and the two calls that need their caller's own frame.
 *
 * The dynamic linker opens libraries with raw system calls, and reads them through page faults. So
 * what is timed is all of its waiting: from exec to the probe's constructor, and in each dlopen of
 * a path. Time on a CPU is left out, as it goes to relocations and to the libraries' own start-up.
 */
#include "count.h"

#include <sys/auxv.h>

/* A clock that runs while the thread is off the CPU. It carries on across exec. */
static uint64_t waited_ns(void)
{
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return clock_ns(CLOCK_MONOTONIC) - cpu_ns;
}

static void add_wait_since(uint64_t earlier_ns)
{
    uint64_t now_ns = waited_ns();
    if (now_ns > earlier_ns)
        ADD(ledger->library_wait_ns, now_ns - earlier_ns);
}

static uint32_t hash_of_program(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    return (uint32_t)hash_text(0, name, strlen(name)) | 1;
}

void note_exec(const char *program)
{
    uint32_t pid = (uint32_t)syscall(SYS_getpid);
    int error = errno;
    /* Only to learn whether the address is bad, which must make exec fail and not fault. */
    if (!syscall(SYS_faccessat, -1, program, F_OK) || errno != EFAULT)
        ledger->starts[pid % MAX_STARTS] =
            (struct start){pid, hash_of_program(program), waited_ns()};
    errno = error;
}

void count_start(unsigned n_libraries)
{
    uint32_t pid = (uint32_t)self.who;
    struct start *start = &ledger->starts[pid % MAX_STARTS];
    const char *program = (const char *)getauxval(AT_EXECFN);
    ADD(ledger->totals[LIBRARIES].opens, n_libraries);
    if (start->pid != pid)
        return;
    start->pid = 0;
    /* If the names differ, a static program has run in between. */
    if (program && (!start->program || start->program == hash_of_program(program)))
        add_wait_since(start->waited_ns);
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
    (void)size;
    *(uint64_t *)loads = info->dlpi_adds;
    return 1;
}

static word timed_dlopen(word path, word flags)
{
    static uint64_t counted; /* loads so far: a constructor's dlopen runs inside another */
    uint64_t before = 0, after = 0, earlier_ns = waited_ns(), time;
    dl_iterate_phdr(count_loads, &before);
    const word args[6] = {path, flags};
    /* Only so that a thread that hangs here is seen. */
    word result = timed(nexts[CALL_dlopen], args, OP_META, LIBRARIES, -1, &time);
    dl_iterate_phdr(count_loads, &after);
    add_wait_since(earlier_ns);
    uint64_t last = __atomic_exchange_n(&counted, after, __ATOMIC_RELAXED);
    before = last > before ? last : before;
    if (result && after > before)
        ADD(ledger->totals[LIBRARIES].opens, after - before);
    return result;
}

/* dlopen searches its caller's RUNPATH for a bare name, and $ORIGIN is its caller's directory. */
__attribute__((used)) function *choose_dlopen(const char *path)
{
    function *next = next_of(CALL_dlopen);
    return is_counting() && path && strchr(path, '/') && !strchr(path, '$')
               ? (function *)(word)timed_dlopen
               : next;
}

__attribute__((used)) function *choose_vfork(void)
{
    self.called_vfork = 1;
    return next_of(CALL_vfork);
}

/* Jump to what choose_NAME returns, with two arguments and the return address as they were. C
 * cannot promise that, and the child of a vfork would overwrite any frame left in between. */
#if defined(__x86_64__)
#define JUMP(name)                                                                                 \
    ".byte 0xf3, 0x0f, 0x1e, 0xfa\n" /* endbr64, for old assemblers */                           \
    "push %rdi\n .cfi_adjust_cfa_offset 8\n push %rsi\n .cfi_adjust_cfa_offset 8\n"      \
    "push %rax\n .cfi_adjust_cfa_offset 8\n call choose_" #name "\n"                               \
    "pop %rsi\n .cfi_adjust_cfa_offset -8\n pop %rsi\n .cfi_adjust_cfa_offset -8\n"                \
    "pop %rdi\n .cfi_adjust_cfa_offset -8\n jmp *%rax\n"
#else
#define JUMP(name)                                                                                 \
    "hint 34\n stp x29, x30, [sp, -32]!\n .cfi_adjust_cfa_offset 32\n .cfi_rel_offset x30, 8\n"    \
    "stp x0, x1, [sp, 16]\n bl choose_" #name "\n mov x16, x0\n ldp x0, x1, [sp, 16]\n"            \
    "ldp x29, x30, [sp], 32\n .cfi_adjust_cfa_offset -32\n .cfi_restore x30\n br x16\n"
#endif
#define TRAMPOLINE(name)                                                                           \
    __asm__(".pushsection .text\n .balign 16\n .globl " #name "\n .type " #name ", %function\n"    \
            #name ":\n .cfi_startproc\n" JUMP(name) ".cfi_endproc\n"                               \
            ".size " #name ", . - " #name "\n .popsection");
TRAMPOLINE(dlopen)
TRAMPOLINE(vfork)
