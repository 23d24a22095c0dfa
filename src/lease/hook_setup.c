#include "lease/hook_setup.h"

#include "base/hash.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <libgen.h>
#include <link.h>
#include <pthread.h>

#define NOTE_VARIABLE "GPULEASE_HOOK"
#define HOOK_NAME "/gpulease/hook.so"

static char path[PATH_MAX];

/* The command lies in bin/, and the library in lib/, a folder below that, or the Python package. */
static void find_hook(void)
{
    char own[PATH_MAX] = "";
    Dl_info symbol;
    struct link_map *object;
    if (dladdr1(path, &symbol, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name)
        (void)!realpath(object->l_name, own);
    else
        (void)!readlink("/proc/self/exe", own, sizeof own - 1);
    const char *above = dirname(dirname(own));
    const char *places[][2] = {{above, "/lib"}, {above, ""}, {INSTALL_PREFIX, "/lib"}};
    for (int i = 0; i < LENGTH(places); i++) {
        snprintf(path, sizeof path, "%s%s" HOOK_NAME, places[i][0], places[i][1]);
        if (access(path, R_OK) == 0)
            return;
    }
    path[0] = '\0';
}

const char *hook_path(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_hook);
    return path;
}

const char *hook_file_of(const char *value)
{
    return value + (text_starts_with(value, HOOK_DETOUR) ? strlen(HOOK_DETOUR) : 0);
}

static bool is_armed(void)
{
    const char *value = getenv(HOOK_VARIABLE);
    return value && strstr(value, HOOK_NAME);
}

void hook_arm(struct variables *variables)
{
    if (!is_armed() && (getenv(HOOK_VARIABLE) || getenv(NEXT_HOOK_VARIABLE)))
        variables_set(variables, NEXT_HOOK_VARIABLE, getenv(HOOK_VARIABLE));
    variables_put(variables, HOOK_VARIABLE "=" HOOK_DETOUR "%s", hook_path());
}

void hook_disarm(struct variables *variables)
{
    if (!is_armed())
        return;
    variables_set(variables, HOOK_VARIABLE, getenv(NEXT_HOOK_VARIABLE));
    variables_set(variables, NEXT_HOOK_VARIABLE, NULL);
}

void hook_note_put(const struct hook_note *note, struct variables *variables)
{
    if (note)
        variables_put(variables, NOTE_VARIABLE "=%" PRIx64 ":%c%s", note->folder,
                      note->is_share ? 's' : 'w', note->gpus.numbers);
    else if (getenv(NOTE_VARIABLE))
        variables_set(variables, NOTE_VARIABLE, NULL);
}

bool hook_note_get(struct hook_note *note)
{
    char *text = getenv(NOTE_VARIABLE);
    note->gpus.uuids = getenv("GPULEASE_UUIDS");
    note->folder = text ? strtoull(text, &text, 16) : 0;
    if (!text || !note->gpus.uuids || text[0] != ':' || !text[1])
        return false;
    note->is_share = text[1] == 's';
    note->gpus.numbers = text + 2;
    return true;
}

uint64_t folder_identity(const struct folder *folder)
{
    struct stat status = {0};
    fstat(folder->held, &status);
    return hash_bytes(status.st_dev, &status.st_ino, sizeof status.st_ino);
}
