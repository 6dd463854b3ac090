/* damaged_elf FILE ROUNDS: damage copies of a file, look up their functions, and unwind made-up
 * stacks with them. Each copy lies on the heap, where AddressSanitizer sees a read past its end.
 * Prints how many stacks were whole with the intact file, and with the damaged ones. */
#include "sampler/eh_frame.c"
#include "sampler/libraries.c"
#include "sampler/processes.c"
#include "sampler/unwind.c"
#include "symbols/lookup.h"

#define BASE 0x500000000000u
#define STACK 0x7f0000000000u
#define WORDS 128

void tell(enum record_kind kind, const void *head, size_t bytes, const void *rest, size_t more) {}

static uint64_t state = 1;
static Elf64_Shdr text;

static uint64_t below(uint64_t limit)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 24) % limit;
}

static uint64_t some_code(void) { return text.sh_addr + below(text.sh_size); }

static void damage(const struct elf_file *elf, uint8_t *copy, uint64_t bytes)
{
    static const char *const parts[] = {".eh_frame", ".eh_frame", ".eh_frame", ".eh_frame_hdr",
                                        ".symtab",   ".dynsym",   ".strtab",   ".shstrtab"};
    static const uint64_t edges[] = {0, 1, 0x7f, 0x80, INT32_MAX, UINT32_MAX, INT64_MAX, UINT64_MAX};
    Elf64_Shdr part = {.sh_size = elf->header.e_phoff + elf->header.e_phnum * sizeof(Elf64_Phdr)};
    uint64_t choice = below(COUNT_OF(parts) + 3);
    if (choice < COUNT_OF(parts))
        elf_section_named(elf, parts[choice], &part);
    else if (choice == COUNT_OF(parts))
        part = (Elf64_Shdr){.sh_offset = elf->header.e_shoff, .sh_size = elf->header.e_shnum * 64u};
    for (uint64_t n = 1 + below(12); n--;) {
        uint64_t width = 1u << below(4), at = (part.sh_offset + below(part.sh_size)) & -width;
        uint64_t value = below(2) ? edges[below(COUNT_OF(edges))] : below(2) ? below(64) : state;
        if (at + width <= bytes)
            memcpy(copy + at, &value, width);
    }
}

static int count_whole_stacks(const uint8_t *data, uint64_t bytes)
{
    struct library *library = calloc(1, sizeof *library); /* kept: rules are cached by its address */
    *library = (struct library){.path = "", .was_opened = 1, .elf = elf_file_of(data, bytes)};
    library->eh_frame = eh_frame_of(&library->elf);
    struct mapping code = {BASE, BASE + text.sh_addr + text.sh_size, .library = library};
    struct process process = {.mappings = &code, .n_mappings = 1};
    uint64_t *stack = malloc(WORDS * 8), addresses[16];
    int n_whole = 0;
    for (int i = 0; i < 16; i++) {
        static struct callers callers;
        struct snapshot snapshot = {{below(4) ? ALL_REGISTERS : BIT(SP) | BIT(PC)}, (void *)stack,
                                    WORDS * 8};
        for (int j = 0; j < WORDS; j++)
            stack[j] = below(4) ? BASE + some_code() : STACK + 8 * below(2 * WORDS);
        for (int j = 0; j < N_REGISTERS; j++)
            snapshot.registers.value[j] = below(4) ? STACK + 8 * below(WORDS) : state;
        snapshot.registers.value[SP] = STACK;
        snapshot.registers.value[PC] = BASE + some_code();
        unwind(&process, &snapshot, &callers);
        n_whole += callers.is_whole;
        addresses[i] = text.sh_addr + i * text.sh_size / 16;
    }
    const char *names[16] = {0};
    find_functions(&library->elf, SHT_SYMTAB, addresses, 16, names);
    find_functions(&library->elf, SHT_DYNSYM, addresses, 16, names);
    elf_exported(&library->elf, "main");
    free(stack);
    return n_whole;
}

int main(int count, char **words)
{
    static uint8_t intact[1 << 20];
    struct elf_file elf = elf_file_of(intact, fread(intact, 1, sizeof intact, fopen(words[1], "r")));
    if (!elf_section_named(&elf, ".text", &text))
        return 2;
    int n_whole[2] = {0};
    for (int round = 0; round < atoi(words[2]); round++) {
        int is_damaged = round >= 100;
        uint64_t bytes = is_damaged && !below(10) ? below(elf.bytes) : elf.bytes;
        uint8_t *copy = memcpy(malloc(bytes), intact, bytes);
        for (int i = is_damaged * (1 + (int)below(2)); i--;)
            damage(&elf, copy, bytes);
        n_whole[is_damaged] += count_whole_stacks(copy, bytes);
        free(copy);
    }
    printf("%d %d\n", n_whole[0], n_whole[1]);
}
