/* The row that a path counts in: its own, a pattern's, or a group's.
 *
 * A path has a chain of ever wider names (see `enum form`). It gets the narrowest for which all the
 * wider ones have room. Room only shrinks, so a file stays in one row, and totals are exact. Wider
 * names have more room, so a data set does not use up that of the files beside it.
 */
#include "probe.h"

#define N_FORMS FORM_TREE
#define ROWS_IN_PATTERN 64
#define ROWS_IN_TREE 512 /* of files that are not alike, as in a tree of sources */
#define MAX_EXTENSION 8

/* ---- The table of names ---- */

static unsigned find(uint64_t key)
{
    for (uint64_t at = key, tries = 0; tries < COUNT_OF(ledger->index); at++, tries++) {
        unsigned number = LOAD(ledger->index[at % COUNT_OF(ledger->index)]) % MAX_NAMES;
        if (!number || ledger->names[number].key == key)
            return number;
    }
    return 0;
}

static int keep_text(const char *text, size_t length, uint32_t *place)
{
    if (ledger->n_names >= MAX_NAMES)
        return 0;
    uint64_t at = ADD(ledger->n_text_bytes, length);
    if (at + length > MAX_TEXT_BYTES)
        return 0;
    memcpy(ledger->text + at, text, length);
    *place = (uint32_t)at;
    return 1;
}

/* 0 if the table is full. If two threads add one key, the loser's record is never counted in. */
static unsigned add(uint64_t key, enum form form, uint32_t text, size_t length, unsigned parent)
{
    uint64_t number = ADD(ledger->n_names, 1);
    if (number >= MAX_NAMES)
        return 0;
    ledger->names[number] = (struct name){
        .key = key, .text = text, .length = (uint16_t)length, .parent = (uint16_t)parent};
    PUBLISH(ledger->names[number].form, (uint8_t)form);
    for (uint64_t at = key, tries = 0; tries < COUNT_OF(ledger->index); at++, tries++) {
        uint16_t there = 0;
        if (SWAP(ledger->index[at % COUNT_OF(ledger->index)], &there, (uint16_t)number))
            return (unsigned)number;
        if (ledger->names[there % MAX_NAMES].key == key)
            return there % MAX_NAMES;
    }
    return 0;
}

/* A parent is older than its child, so every walk ends. */
static unsigned parent_of(unsigned number)
{
    unsigned parent = ledger->names[number].parent;
    return parent < number ? parent : 0;
}

unsigned name_of_region(const char *text, size_t length)
{
    uint64_t key = hash_text(FORM_REGION, text, length);
    uint32_t place;
    unsigned number = find(key);
    if (!number && ledger->n_cells < MAX_CELLS / 2 && keep_text(text, length, &place))
        number = add(key, FORM_REGION, place, length, 0);
    return number;
}

/* ---- Groups ---- */

#define BEGINS(text, prefix) (!__builtin_strncmp(text, prefix, sizeof prefix - 1))

static int is_part(const struct path *path, int depth, const char *name, size_t length)
{
    size_t start = path->ends[depth - 1] + 1u;
    return path->ends[depth] - start == length && !memcmp(path->text + start, name, length);
}
#define IS_PART(depth, name) is_part(path, depth, name, sizeof name - 1)

static int is_import(const struct path *path, const char *extension, enum use use)
{
    for (int depth = 1; depth <= path->depth; depth++) {
        if (IS_PART(depth, "__pycache__"))
            return 1;
        const char *part = path->text + path->ends[depth - 1] + 1;
        if (use == FOR_READING &&
            (IS_PART(depth, "site-packages") || IS_PART(depth, "dist-packages") ||
             (depth > 1 && BEGINS(part, "python3") &&
              (IS_PART(depth - 1, "lib") || IS_PART(depth - 1, "lib64")))))
            return 1;
    }
    const char *name = path->text + path->ends[path->depth - 1] + 1;
    return use == FOR_READING &&
           (!strcmp(extension, ".py") || !strcmp(extension, ".pyc") ||
            !strcmp(extension, "._pth") || !strcmp(name, "pyvenv.cfg") ||
            !strcmp(name, "pybuilddir.txt") || BEGINS(name, "__editable__"));
}

static unsigned group_of(const struct path *path, const char *extension, enum use use)
{
    const char *text = path->text;
    if (BEGINS(text, "/dev/") && !BEGINS(text, "/dev/shm"))
        return NOT_A_FILE;
    if (is_mpi_busy && self.is_mpis && use != AS_STANDARD_STREAM)
        return MPI_OWN;
    if (BEGINS(text, "/proc/") || BEGINS(text, "/sys/") || BEGINS(text, "/etc/"))
        return SYSTEM;
    if (text[1] == 'u' && (BEGINS(text, "/usr/lib/locale/") || BEGINS(text, "/usr/share/locale/") ||
                           BEGINS(text, "/usr/share/zoneinfo/")))
        return SYSTEM;
    if (is_python && is_import(path, extension, use))
        return IMPORTS;
    return use == FOR_READING && !strcmp(extension, ".so") ? LIBRARIES : 0;
}

/* ---- Patterns ---- */

static int is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* From the last dot, if a short word follows it: the 7 of dump.7 is no extension. Else the end. */
static const char *extension_of(const char *name, const char *end)
{
    for (const char *c = end - 1; c > name && end - c <= MAX_EXTENSION; c--)
        if (*c == '.')
            return c + 1 < end && !is_digit(c[1]) ? c : end;
    return end;
}

/* Of the name with each number in it replaced by a star, or 0 if it has none. */
static uint64_t numbered_key(uint64_t hash, const char *name, const char *extension)
{
    int has_number = 0;
    for (const char *start = name; name < extension; start = name) {
        while (name < extension && !is_digit(*name))
            name++;
        hash = hash_text(hash + (name < extension), start, (size_t)(name - start));
        for (; name < extension && is_digit(*name); name++)
            has_number = 1;
    }
    return has_number ? hash : 0;
}

/* The key of each name in the path's chain, or 0 where it has no such name. */
static void make_keys(const struct path *path, const char *extension, uint64_t *keys)
{
    int above = path->depth - 1;
    uint64_t ending = hash_text(0, extension, strlen(extension));
    keys[FORM_FILE] = path->hashes[path->depth];
    keys[FORM_NUMBERED] = numbered_key(mix(path->hashes[above], ending),
                                       path->text + path->ends[above] + 1, extension);
    for (int stars = 0; FORM_ALIKE + stars < N_FORMS; stars++) {
        uint64_t kind = ending + 1 + (uint64_t)stars;
        keys[FORM_ALIKE + stars] =
            !stars || stars < above ? mix(path->hashes[above - stars], kind) : 0;
    }
}

static uint64_t tree_key(const struct path *path, int depth)
{
    return mix(path->hashes[depth], FORM_TREE);
}

/* The deepest of the path's directories that has a name, and its depth. */
static unsigned find_tree(const struct path *path, int *depth)
{
    for (unsigned number; *depth > 0; --*depth)
        if ((number = find(tree_key(path, *depth))))
            return number;
    return ROOT;
}

/* Once a directory has too many rows, the deepest one that holds half as many is full. Its rows
 * then no longer count against the directories above. */
static void count_row_in_tree(unsigned tree)
{
    unsigned crowded = 0;
    for (unsigned at = tree; at >= ROOT; at = parent_of(at)) {
        int32_t rows = (int32_t)ADD(ledger->names[at].rows, 1) + 1;
        if (!crowded && at != ROOT && rows >= ROWS_IN_TREE / 2)
            crowded = at;
        if (crowded && rows >= ROWS_IN_TREE) {
            if (!__atomic_exchange_n(&ledger->names[crowded].is_full, 1, __ATOMIC_RELAXED))
                for (at = parent_of(crowded); at >= ROOT; at = parent_of(at))
                    ADD(ledger->names[at].rows, -ledger->names[crowded].rows);
            return;
        }
    }
}

/* Make the missing names, from the path's directories down to `narrowest`. */
static unsigned add_chain(const struct path *path, const uint64_t *keys, const unsigned *found,
                          int narrowest)
{
    int bottom = path->depth - !path->is_cut, depth = bottom;
    unsigned tree = find_tree(path, &depth), wider = 0, number;
    uint32_t text;
    size_t length = path->ends[path->depth];
    if (!keep_text(path->text, length, &text))
        return tree;
    for (depth++; depth <= bottom; depth++, tree = number)
        if (!(number = add(tree_key(path, depth), FORM_TREE, text, path->ends[depth], tree)))
            return tree;
    count_row_in_tree(tree);
    for (int form = N_FORMS - 1; form >= narrowest; form--) {
        if (!keys[form])
            continue;
        if (!(number = found[form]) && !(number = add(keys[form], form, text, length, wider)))
            break;
        ADD(ledger->names[number].rows, 1);
        wider = number;
    }
    return wider ? wider : tree;
}

static unsigned fold(const struct path *path, const char *extension)
{
    int bottom = path->depth - !path->is_cut, depth = bottom;
    unsigned tree = find_tree(path, &depth);
    for (unsigned at = tree; at > ROOT; at = parent_of(at))
        if (ledger->names[at].is_full)
            return at;
    if (path->is_cut)
        return depth == bottom ? tree : add_chain(path, NULL, NULL, N_FORMS);

    uint64_t keys[N_FORMS];
    unsigned found[N_FORMS] = {0};
    make_keys(path, extension, keys);
    int narrowest = FORM_FILE;
    int room = ROWS_IN_TREE; /* the least that a wider name has left */
    for (int form = N_FORMS - 1; form >= FORM_FILE; form--) {
        if (!keys[form])
            continue;
        found[form] = form > FORM_FILE ? find(keys[form]) : 0;
        if (!found[form] && room + 8 * (form - FORM_FILE) <= 0)
            break;
        narrowest = form;
        int most = ROWS_IN_PATTERN + 16 * (form - FORM_NUMBERED);
        int left = most - (int)ledger->names[found[form]].rows;
        room = left < room ? left : room;
    }
    return found[narrowest] ? found[narrowest] : add_chain(path, keys, found, narrowest);
}

unsigned name_of_path(const struct path *path, enum use use)
{
    if (!path->depth)
        return path->is_cut ? ROOT : SYSTEM;
    const char *end = path->text + path->ends[path->depth];
    const char *extension = extension_of(path->text + path->ends[path->depth - 1] + 1, end);
    unsigned number = path->is_cut ? 0 : find(path->hashes[path->depth]);
    if (!number)
        number = group_of(path, extension, use);
    return number ? number : fold(path, extension);
}

/* ---- How many different files a row stands for ---- */

static int is_new(uint32_t *seen, size_t size, uint64_t hash, int may_add)
{
    uint32_t mark = (uint32_t)(hash >> 32) | 1;
    for (uint64_t at = hash; at < hash + 256; at++) {
        uint32_t there = seen[at % size];
        if (!there && (!may_add || SWAP(seen[at % size], &there, mark)))
            return 1;
        if (there == mark)
            return 0;
    }
    return 0;
}

/* Exact for a rank's first 262,144 files. After that, one file in 2, 4, 8... stands for as many. */
void count_distinct(unsigned file, uint64_t hash)
{
    uint64_t *files = &ledger->totals[file].files, n_seen = ledger->n_seen;
    if (ledger->names[file].form == FORM_FILE) {
        *files = 1;
        return;
    }
    uint64_t exact = MANY_SEEN / 2;
    uint64_t halvings = n_seen < exact ? 0 : 1 + (n_seen - exact) / (MANY_SEEN / 32);
    int are_few = n_seen < FEW_SEEN / 2; /* most jobs never touch the pages of the large table */
    hash = mix(hash, 0); /* once more, as names that differ in one digit are the usual case */
    if (halvings > 13 || mix(hash, 0) % (1u << halvings) ||
        !is_new(ledger->few_seen, FEW_SEEN, hash, are_few) ||
        (!are_few && !is_new(ledger->many_seen, MANY_SEEN, hash, 1)))
        return;
    ADD(ledger->n_seen, 1);
    ADD(*files, 1u << halvings);
}
