#include "state/drain.h"

#include "base/units.h"

#define FILE_SIZE (32 + UUID_SIZE + DRAIN_REASON_SIZE)

static int open_drained(const struct folder *folder)
{
    return openat(folder->root, DRAIN_FOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* After a failed call: a drain that cannot be looked for just now is taken to be there. */
static bool is_in_doubt(char reason[DRAIN_REASON_SIZE])
{
    if (!is_passing_failure())
        return false;
    snprintf(reason, DRAIN_REASON_SIZE, "cannot read " DRAIN_FOLDER "/: %m");
    return true;
}

static bool read_if_genuine(int dir, gid_t admin_gid, const char *uuid,
                            char reason[DRAIN_REASON_SIZE])
{
    struct stat status;
    auto_close int fd = folder_open_file(dir, uuid, O_RDONLY, S_IFREG, &status);
    if (fd < 0)
        return is_in_doubt(reason);
    if ((status.st_uid != 0 && status.st_gid != admin_gid) || status.st_mode & S_IWOTH)
        return false;
    char text[FILE_SIZE] = "", *rest = text;
    if (read(fd, text, sizeof text - 1) < 0)
        return is_in_doubt(reason);
    if (!text_starts_with(text, "drain v"))
        return false;
    /* A drain of a later format holds too: its first line has the same shape. */
    const char *named = strrchr(strsep(&rest, "\n"), ' ') + 1;
    text_clean(reason, DRAIN_REASON_SIZE, rest ? text_trim(rest) : "");
    return strcmp(named, uuid) == 0;
}

gpuset drain_find(const struct folder *folder, gid_t admin_gid, const struct machine *machine)
{
    gpuset drained = 0;
    char reason[DRAIN_REASON_SIZE];
    auto_close int dir = open_drained(folder);
    bool doubts_all = dir < 0 && is_in_doubt(reason);
    for (int g = 0; g < machine->count; g++)
        if (dir < 0 ? doubts_all : read_if_genuine(dir, admin_gid, machine->gpus[g].uuid, reason))
            drained |= gpuset_of(g);
    return drained;
}

bool drain_read(const struct folder *folder, gid_t admin_gid, const char *uuid,
                char reason[DRAIN_REASON_SIZE])
{
    auto_close int dir = open_drained(folder);
    return dir < 0 ? is_in_doubt(reason) : read_if_genuine(dir, admin_gid, uuid, reason);
}

/* Opens drained/, first replacing whatever has the name and is no folder that everyone can read. */
static int make_drained(const struct folder *folder)
{
    struct stat status;
    if (fstatat(folder->root, DRAIN_FOLDER, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        (!S_ISDIR(status.st_mode) || (status.st_mode & 0555) != 0555))
        folder_move_aside(folder->root, DRAIN_FOLDER);
    return folder_make_shared(folder->root, DRAIN_FOLDER, S_IFDIR | 0777) < 0
               ? -1
               : open_drained(folder);
}

bool drain_set(const struct folder *folder, gid_t admin_gid, const char *uuid, const char *reason)
{
    char text[FILE_SIZE] = "";
    text_append(text, sizeof text, "drain v%d %s\n%s\n", DRAIN_FORMAT, uuid, reason);
    struct word draft = word_of(".gpulease-%s", id_text(random_id()).text);
    struct stat status;
    auto_close int dir = make_drained(folder);
    auto_close int fd = dir < 0 ? -1 : folder_create_file(dir, draft.text, O_WRONLY, 0644);
    if (fd < 0)
        return false;
    if (fstatat(dir, uuid, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
        folder_move_aside(dir, uuid);
    /* It is to outlast a power cut, which often follows. */
    if ((geteuid() == 0 || fchown(fd, (uid_t)-1, admin_gid) == 0) &&
        write_at(fd, text, strlen(text), 0) && fsync(fd) == 0 &&
        renameat(dir, draft.text, dir, uuid) == 0)
        return fsync(dir) == 0;
    int cause = errno;
    unlinkat(dir, draft.text, 0);
    errno = cause;
    return false;
}

bool drain_clear(const struct folder *folder, const char *uuid)
{
    auto_close int dir = open_drained(folder);
    return (dir >= 0 && unlinkat(dir, uuid, 0) == 0) || errno == ENOENT;
}
