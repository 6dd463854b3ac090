/* From Python's frames to the path that users see: without hpcprof's frames or the import system's.
 *
 * The native sampler uses this too, so that its Python lines are the same as these.
 */
#pragma once

#include "frames.h"
#include "site.h"

#define MAX_FRAMES 2048
#define OUTER_DEPTH 64 /* a deeper stack keeps its two ends */
#define INNER_DEPTH 32
#define CACHED_PLACES 2048

enum owner { USER, LIBRARY, IMPORT_SYSTEM, HIDDEN };

struct known_place {
    struct frame frame;
    struct code_place place;
    struct site site;
    enum owner owner;
};

struct paths {
    struct known_place known[CACHED_PLACES];
    struct frame frames[MAX_FRAMES];
    const struct known_place *last_at_depth[MAX_FRAMES];
    struct site path[MAX_FRAMES + 2];
    char own_directory[MAX_TEXT_BYTES], library_directory[MAX_TEXT_BYTES];
    uint64_t n_made;
};

/* The file that includes this one defines it. */
static struct site name_site(const char *function, const char *file, uint32_t line);

static void paths_begin(struct paths *paths, const char *own, const char *library)
{
    snprintf(paths->own_directory, MAX_TEXT_BYTES, "%s/", own);
    snprintf(paths->library_directory, MAX_TEXT_BYTES, "%s/", library);
}

static enum owner owner_of(const struct paths *paths, const char *file)
{
    if (starts_with(file, paths->own_directory) || !strcmp(file, "<frozen runpy>") ||
        is_shim_file(file))
        return HIDDEN;
    if (starts_with(file, "<frozen importlib."))
        return IMPORT_SYSTEM;
    if (starts_with(file, paths->library_directory) || starts_with(file, "<frozen ") ||
        strstr(file, "/site-packages/") || strstr(file, "/dist-packages/"))
        return LIBRARY;
    return USER;
}

static const struct known_place *identify(struct paths *paths, struct frame frame)
{
    struct code_place place;
    if (!read_place(frame, &place))
        return NULL;
    struct known_place *known =
        &paths->known[hash_bytes(&place, sizeof place, 0) % CACHED_PLACES];
    if (!memcmp(&known->place, &place, sizeof place))
        return known;
    char function[MAX_TEXT_BYTES], file[MAX_TEXT_BYTES];
    if (!read_text(place.function, function) || !read_text(place.file, file))
        return NULL;
    *known = (struct known_place){.frame = frame, .place = place, .owner = owner_of(paths, file)};
    if (known->owner == USER || known->owner == LIBRARY)
        known->site = name_site(function, file, (uint32_t)read_line(&place));
    return known;
}

/* Outer frames seldom change, and reading their code is most of a sample's cost. Code that is freed
 * may be replaced by its like at the same address, so every eighth sample reads it all. */
static int reads_all(const struct paths *paths) { return paths->n_made % 8 == 0; }

static const struct known_place *recall(struct paths *paths, struct frame frame, int depth)
{
    const struct known_place *last = paths->last_at_depth[depth];
    if (last && !reads_all(paths) && !memcmp(&last->frame, &frame, sizeof frame))
        return last;
    return paths->last_at_depth[depth] = identify(paths, frame);
}

static int fill_path(struct paths *paths, int n_frames, struct site *here)
{
    struct site *path = paths->path;
    const struct known_place *known = NULL;
    int depth = 0, importing = 0, in_user_code = 0;
    if (n_frames == MAX_FRAMES)
        path[depth++] = FOLDED_SITE;
    for (const struct frame *frame = paths->frames + n_frames; frame-- > paths->frames;) {
        if (known && !memcmp(frame, frame + 1, sizeof *frame))
            continue; /* direct recursion is one node */
        if (!(known = recall(paths, *frame, (int)(paths->frames + n_frames - 1 - frame))))
            return -1;
        if (known->owner == HIDDEN)
            continue;
        importing = known->owner == IMPORT_SYSTEM || (importing && known->owner == LIBRARY);
        if (importing && known->owner == LIBRARY)
            break; /* a library's own imports would fill the tree */
        if (importing)
            continue;
        path[depth++] = known->site;
        if (known->owner == USER || !in_user_code)
            *here = known->site;
        in_user_code |= known->owner == USER;
    }
    if (importing && depth)
        path[depth++] = IMPORT_SITE;
    if (depth > OUTER_DEPTH + 1 + INNER_DEPTH) {
        path[OUTER_DEPTH] = FOLDED_SITE;
        memmove(path + OUTER_DEPTH + 1, path + depth - INNER_DEPTH, INNER_DEPTH * sizeof *path);
        depth = OUTER_DEPTH + 1 + INNER_DEPTH;
    }
    paths->n_made++;
    return depth;
}

/* Turn the frames into paths->path, outermost first. Gives its length, or -1. */
static int make_path(struct paths *paths, int n_frames, struct site *here)
{
    read_places_ahead(paths->frames, reads_all(paths) ? n_frames : 0);
    int depth = fill_path(paths, n_frames, here);
    peek_ahead(NULL, 0);
    return depth;
}
