/* The `hpcprof` command. It starts hpcprof's Python so that the job's PYTHON* variables are ignored.
 *
 * Python cannot do this for itself: a wrong PYTHONHOME stops it before its first line. A shell
 * script cannot either, as a shell changes the environment, which the program must get whole.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int refuse(const char *path)
{
    fprintf(stderr, "hpcprof: %s: %s; install hpcprof again, or use `python -m hpcprof`\n", path,
            strerror(errno));
    return 125;
}

static int is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0");
}

int main(int argc, char **argv)
{
    static char folder[PATH_MAX], script[PATH_MAX + 16], line[PATH_MAX + 16];
    if (!realpath("/proc/self/exe", folder))
        return refuse("/proc/self/exe");
    *strrchr(folder, '/') = 0;

    /* The installer has written the interpreter's path into the script's first line. */
    sprintf(script, "%s/_hpcprof", folder);
    FILE *file = fopen(script, "r");
    if (!file || !fgets(line, sizeof line, file))
        return refuse(script);
    fclose(file);
    line[strcspn(line, "\n")] = 0;
    char *python = line + strlen("#!");
    /* For a long path, uv and conda name /bin/sh or env there. Their Python is in this folder. */
    if (!strcmp(python, "/bin/sh") || access(python, X_OK))
        sprintf(python, "%s/python", folder);

    char *words[argc + 6], **next = words;
    *next++ = python;
    *next++ = "-EP";
    /* These two say where the user does not want Python to read or write, so they still count. */
    if (is_set("PYTHONNOUSERSITE"))
        *next++ = "-s";
    if (is_set("PYTHONDONTWRITEBYTECODE"))
        *next++ = "-B";
    *next++ = script;
    memcpy(next, argv + 1, (size_t)argc * sizeof *argv);
    execv(python, words);
    return refuse(python);
}
