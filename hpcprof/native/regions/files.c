/* Telling the file probe which region a thread is in. It asks at each file call, without the GIL,
 * so entering a region costs nothing more. */
#include "timer.h"

#include "../core/files.h"

#include <dlfcn.h>

int n_naming;

static uint64_t region_now(void)
{
    uint32_t path = entry_path_now();
    return path == TOP ? 0 : generation | path;
}

/* The names from the outermost on, each followed by a zero byte. Those that do not fit are cut. */
static size_t write_names(const struct label *labels, uint32_t path, char *text, size_t size)
{
    const struct label *label = &labels[path];
    size_t at = label->parent != TOP && label->parent < path
                    ? write_names(labels, label->parent, text, size)
                    : 0;
    if (at + label->length >= size)
        return size;
    memcpy(text + at, label->name, label->length);
    text[at + label->length] = 0;
    return at + label->length + 1;
}

static size_t region_name(uint64_t key, char *text, size_t size)
{
    memset(text, 0, size);
    __atomic_fetch_add(&n_naming, 1, __ATOMIC_SEQ_CST);
    size_t length = write_names(LOAD(ledger)->labels, (uint32_t)key % MAX_PATHS, text, size);
    __atomic_fetch_sub(&n_naming, 1, __ATOMIC_SEQ_CST);
    return length;
}

void files_start(void)
{
    files_regions *tell = (files_regions *)dlsym(RTLD_DEFAULT, "hpcprof_files_regions");
    if (tell)
        tell(region_now, region_name);
}
