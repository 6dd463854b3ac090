/* From a thread's registers and stack to its callers. */
#include "sampler.h"

#include "cursor.h"

#define PAGE_BYTES 4096
#define MAX_STEPS 4096          /* for one stack, trials included */
#define SEARCHED_BYTES (1 << 16)
#define MAX_SEARCHES 6          /* in one stack */

struct walk {
    struct process *process;
    const struct snapshot *snapshot;
    struct callers *callers;
    int steps_left;
    uint64_t page_start; /* of `page`, from the live process */
    uint8_t page[PAGE_BYTES];
};

static int read_word(struct walk *walk, uint64_t address, uint64_t *word)
{
    const struct snapshot *snapshot = walk->snapshot;
    uint64_t above = address - snapshot->registers.value[SP], within = address % PAGE_BYTES;
    if (snapshot->stack_bytes >= 8 && above <= snapshot->stack_bytes - 8)
        return !!memcpy(word, snapshot->stack + above, 8);
    if ((int64_t)above < 0 || address % 8)
        return 0;
    walk->callers->outgrew_copy |= snapshot->stack_bytes == COPIED_STACK_BYTES;
    if (!snapshot->is_fresh)
        return 0;
    if (walk->page_start != address - within) {
        walk->page_start = 1;
        if (process_read(walk->process, address - within, walk->page, PAGE_BYTES) != PAGE_BYTES)
            return 0;
        walk->page_start = address - within;
    }
    return !!memcpy(word, walk->page + within, 8);
}

static int read_register(const struct registers *registers, uint64_t number, uint64_t *value)
{
    if (number >= N_REGISTERS || !(registers->known & BIT(number)))
        return 0;
    *value = registers->value[number];
    return 1;
}

/* The DWARF operations that compilers and linkers use: for PLTs, signals and realigned stacks. */
static int evaluate(struct walk *walk, const struct elf_file *elf, struct recipe recipe,
                    const struct registers *registers, uint64_t cfa, uint64_t *result)
{
    struct cursor file = cursor_at(elf, (uint64_t)recipe.value);
    struct cursor code = take_part(&file, take_uleb(&file));
    uint64_t stack[16] = {cfa}, *top = stack;
    while (code.at < code.end && top < stack + COUNT_OF(stack) - 1) {
        uint64_t operation = take_unsigned(&code, 1);
        if (operation >= 0x30 && operation < 0x50) {
            *++top = operation - 0x30;
        } else if (operation >= 0x70 && operation < 0x90) {
            if (!read_register(registers, operation - 0x70, ++top))
                return 0;
            *top += take_sleb(&code);
        } else if (operation >= 0x08 && operation < 0x10) {
            unsigned bytes = 1u << (operation - 8) / 2;
            *++top = operation & 1 ? take_signed(&code, bytes) : take_unsigned(&code, bytes);
        } else if (operation == 0x06) {
            if (!read_word(walk, *top, top))
                return 0;
        } else if (operation == 0x23) {
            *top += take_uleb(&code);
        } else if (top-- == stack) {
            return 0;
        } else {
            switch (operation) {
            case 0x13: break; /* drop */
            case 0x1a: top[0] &= top[1]; break;
            case 0x1c: top[0] -= top[1]; break;
            case 0x1e: top[0] *= top[1]; break;
            case 0x22: top[0] += top[1]; break;
            case 0x24: top[0] <<= top[1] & 63; break;
            case 0x2a: top[0] = (int64_t)top[0] >= (int64_t)top[1]; break;
            default: return 0;
            }
        }
    }
    *result = *top;
    return !code.failed && code.at == code.end;
}

static int follow_recipe(struct walk *walk, const struct elf_file *elf, struct recipe recipe,
                         const struct registers *registers, uint64_t cfa, uint64_t *value)
{
    switch (recipe.how) {
    case AT_OFFSET:
        return read_word(walk, cfa + (uint64_t)recipe.value, value);
    case IS_OFFSET:
        *value = cfa + (uint64_t)recipe.value;
        return 1;
    case IN_REGISTER:
        if (!read_register(registers, recipe.base, value))
            return 0;
        *value += (uint64_t)recipe.value;
        return 1;
    case AT_EXPRESSION:
        return evaluate(walk, elf, recipe, registers, cfa, value) && read_word(walk, *value, value);
    case IS_EXPRESSION:
        return evaluate(walk, elf, recipe, registers, cfa, value);
    }
    return 0;
}

/* Make `registers` the caller's. */
static int step_out(struct walk *walk, const struct elf_file *elf, const struct rule *rule,
                    uint64_t cfa, struct registers *registers)
{
    struct registers own = *registers;
    registers->known &= KEPT_REGISTERS & ~BIT(PC);
    for (int number = 0, i = 0; number < N_REGISTERS; number++) {
        if (!(KEPT_REGISTERS & BIT(number)))
            continue;
        struct recipe recipe = rule->kept[i++];
        /* In an epilogue the rule still points at what has been popped already. */
        int is_popped = recipe.how == AT_OFFSET && cfa + (uint64_t)recipe.value < own.value[SP];
        if ((recipe.how == UNCHANGED && !recipe.base) || is_popped)
            continue;
        registers->known &= ~BIT(number);
        if (follow_recipe(walk, elf, recipe, &own, cfa, &registers->value[number]))
            registers->known |= BIT(number);
    }
    if (!read_register(registers, RETURN_REGISTER, &registers->value[PC]))
        return 0;
#if defined(__aarch64__)
    registers->value[PC] &= BIT(48) - 1; /* less its signature */
#endif
    registers->value[SP] = cfa;
    registers->known |= BIT(SP) | BIT(PC);
    return 1;
}

static int climb(struct walk *walk, struct registers registers, int was_called, int searches);

#if defined(__x86_64__)
/* Whether the instruction before an address is a call that can have led to `callee`. */
static int follows_call(struct walk *walk, uint64_t address, struct function callee)
{
    const struct mapping *mapping = process_code_at(walk->process, address - 1);
    if (!mapping)
        return 0;
    const struct elf_file *elf = &mapping->library->elf;
    uint8_t code[7];
    address -= mapping->bias;
    if (!elf_read(elf, elf_offset_of(elf, address - sizeof code), code, sizeof code))
        return 0;
    if (code[2] == 0xe8) {
        int32_t distance;
        memcpy(&distance, code + 3, sizeof distance);
        uint64_t target = address + (uint64_t)distance;
        if (mapping->library == callee.library && target == callee.start)
            return 1;
        /* Or else a PLT entry: a jump through a pointer, perhaps after endbr64 and bnd. */
        uint8_t stub[7];
        return elf_read(elf, elf_offset_of(elf, target), stub, sizeof stub) &&
               memmem(stub, sizeof stub, "\xff\x25", 2);
    }
    for (int i = 0; i < 6; i++) { /* a call through a pointer is 0xff /2 */
        int mode = code[i + 1] >> 6, base = code[i + 1] & 7;
        int bytes = 2 + (mode != 3 && base == 4) + (mode == 1) +
                    4 * (mode == 2 || (mode == 0 && base == 5));
        if (code[i] == 0xff && (code[i + 1] >> 3 & 7) == 2 && i + bytes == sizeof code)
            return 1;
    }
    return 0;
}

/* For a function without a rule, or whose rule needs a register that the kernel does not show of a
 * blocked thread. Takes the first word up the stack that follows a fitting call, and from which the
 * rules lead all the way to the thread's start. */
static int search(struct walk *walk, const struct elf_file *elf, const struct rule *rule,
                  const struct registers *registers, int searches)
{
    static struct hint {
        uint64_t function, bottom, slot;
    } hints[64];
    int depth = walk->callers->depth;
    struct function callee = walk->callers->functions[depth - 1];
    uint64_t bottom = (registers->value[SP] + 7) & ~7ull, address;
    struct hint *hint = &hints[(callee.start ^ bottom) / 16 % COUNT_OF(hints)];
    int has_hint = hint->function == callee.start && hint->bottom == bottom;
    for (int i = -has_hint; searches && i < SEARCHED_BYTES / 8 && walk->steps_left > 0; i++) {
        uint64_t slot = i < 0 ? hint->slot : bottom + 8 * (uint64_t)i;
        if (!read_word(walk, slot, &address))
            return 0;
        if (!follows_call(walk, address, callee))
            continue;
        struct registers caller = *registers;
        if (!rule->found || !step_out(walk, elf, rule, slot + 8, &caller))
            caller.known = BIT(SP) | BIT(PC);
        caller.value[SP] = slot + 8;
        caller.value[PC] = address;
        if (climb(walk, caller, 1, searches - 1)) {
            *hint = (struct hint){callee.start, bottom, slot};
            return 1;
        }
        walk->callers->depth = depth;
    }
    return 0;
}
#else
#define search(walk, elf, rule, registers, searches) ((void)(searches), 0)
#endif

static int note(struct callers *callers, struct function function)
{
    const struct function *inner = callers->functions + callers->depth;
    if (callers->depth && inner[-1].library == function.library &&
        inner[-1].start == function.start)
        return 1; /* direct recursion is one frame */
    if (callers->depth == MAX_DEPTH)
        return 0;
    callers->functions[callers->depth++] = function;
    return 1;
}

/* Note each function from here outwards. Gives whether that reached the thread's start. */
static int climb(struct walk *walk, struct registers registers, int was_called, int searches)
{
    while (walk->steps_left-- > 0) {
        /* A return address may lie just past the end of its function. */
        uint64_t address = registers.value[PC] - (uint64_t)was_called, cfa;
        const struct mapping *mapping = process_code_at(walk->process, address);
        if (!mapping)
            return 0;
        struct library *library = mapping->library;
        address -= mapping->bias;
        uint64_t start = library_function(library, address);
        if (!note(walk->callers, (struct function){library, start, registers.value[SP]}))
            return 0;
        struct rule rule = *library_rule(library, address);
        if (rule.found && rule.kept[N_KEPT - 1].how == UNDEFINED)
            return 1; /* so _start and clone say that they have no caller */
        if (!rule.found && was_called && address - library->elf.header.e_entry < 64)
            return 1; /* the dynamic linker's _start says nothing */
        if (!rule.found || !follow_recipe(walk, &library->elf, rule.cfa, &registers, 0, &cfa))
            return search(walk, &library->elf, &rule, &registers, searches);
        if (cfa < registers.value[SP] + (uint64_t)was_called && !rule.is_signal_frame)
            return 0;
        if (!step_out(walk, &library->elf, &rule, cfa, &registers))
            return 0;
        was_called = !rule.is_signal_frame;
    }
    return 0;
}

void unwind(struct process *process, const struct snapshot *snapshot, struct callers *callers)
{
    static struct walk walk;
    walk.process = process;
    walk.snapshot = snapshot;
    walk.callers = callers;
    walk.steps_left = MAX_STEPS;
    walk.page_start = 1;
    callers->depth = callers->outgrew_copy = 0;
    callers->is_whole = climb(&walk, snapshot->registers, 0, MAX_SEARCHES);
    if (!callers->depth)
        note(callers, (struct function){NULL, 0, 0});
}
