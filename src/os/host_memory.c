#include "os/host_memory.h"

#include "os/file.h"
#include "os/proc.h"

/* The names in one version of the cgroup file system. */
struct hierarchy {
    const char *mark; /* what comes before the path in /proc/PID/cgroup */
    const char *root, *limit, *usage, *cache;
};

static const struct hierarchy hierarchies[] = {
    {"\n0::", "/sys/fs/cgroup", "memory.max", "memory.current", "\ninactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "\ntotal_inactive_file "},
};

/* UNKNOWN if the file is missing, or says "max". */
static int64_t read_number(const char *folder, const char *file, const char *key)
{
    char path[PATH_MAX + 32], text[4096] = "";
    snprintf(path, sizeof path, "%s/%s", folder, file);
    return read_text_file(path, text, sizeof text) > 0 && !text_starts_with(text, "max")
               ? number_after(text, key)
               : UNKNOWN;
}

/* A container may see its own cgroup as the root, which is why the walk goes all the way up. */
static int64_t cgroup_room(const struct hierarchy *names, const char *path)
{
    char folder[PATH_MAX];
    int64_t room_bytes = INT64_MAX;
    snprintf(folder, sizeof folder, "%s%.*s", names->root, (int)strcspn(path, "\n"), path);
    for (; strlen(folder) >= strlen(names->root); *strrchr(folder, '/') = '\0') {
        int64_t limit_bytes = read_number(folder, names->limit, "");
        if (limit_bytes == UNKNOWN || limit_bytes > INT64_MAX / 2)
            continue;
        int64_t used_bytes = read_number(folder, names->usage, "") -
                             read_number(folder, "memory.stat", names->cache);
        room_bytes = MIN(room_bytes, limit_bytes - used_bytes);
    }
    return room_bytes;
}

int64_t host_memory_room(pid_t pid)
{
    char cgroups[4096] = "\n";
    int64_t total_bytes, room_bytes;
    if (!proc_host_memory(&total_bytes, &room_bytes))
        return 0;
    read_text_file(word_of("/proc/%d/cgroup", pid).text, cgroups + 1, sizeof cgroups - 1);
    for (int i = 0; i < LENGTH(hierarchies); i++) {
        const char *mark = strstr(cgroups, hierarchies[i].mark);
        int64_t bytes =
            mark ? cgroup_room(&hierarchies[i], mark + strlen(hierarchies[i].mark)) : INT64_MAX;
        room_bytes = MIN(room_bytes, bytes);
    }
    return MAX(room_bytes, 0);
}
