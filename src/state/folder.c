#include "state/folder.h"

#include "base/clock.h"
#include "base/units.h"
#include "os/proc.h"

#include <sys/file.h>

#define DEFAULT_PATH "/var/tmp/gpulease"
#define OPEN_FOLDER (OPEN_DIRECTORY | O_NOFOLLOW)
#define LAST_FORMAT 4095

const char *folder_path(void)
{
    const char *path = getenv("GPULEASE_DIR");
    return path && *path ? path : DEFAULT_PATH;
}

int folder_fail(const struct folder *folder, const char *doing, struct gpulease_error *error)
{
    const char *remedy = "make it a real folder of mode 0777, or set GPULEASE_DIR for all users";
    if (errno == ENOSPC || errno == EDQUOT)
        remedy = "free some space on its disk";
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
        return fail(error, GPULEASE_SYSTEM, "cannot %s the state folder %s: %m; see `ulimit -a`",
                    doing, folder->path);
    return fail(error, GPULEASE_STATE, "cannot %s the state folder %s: %m; %s", doing, folder->path,
                remedy);
}

int folder_open_file(int dir, const char *name, int flags, mode_t type, struct stat *status)
{
    auto_close int fd = openat(dir, name, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 && (errno == ELOOP || errno == EISDIR || errno == ENXIO))
        errno = EINVAL;
    if (fd < 0 || fstat(fd, status) < 0)
        return -1;
    /* It may have been a second name of a file elsewhere, removed once we had opened it. */
    struct stat named = *status;
    if (flags & (O_WRONLY | O_RDWR) && type == S_IFREG &&
        fstatat(dir, name, &named, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if ((status->st_mode & S_IFMT) == type && named.st_nlink == 1 && named.st_ino == status->st_ino)
        return take_fd(&fd);
    errno = status->st_nlink ? EINVAL : ENOENT;
    return -1;
}

int folder_create_file(int dir, const char *name, int flags, mode_t mode)
{
    auto_close int fd = openat(dir, name, flags | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 || fchmod(fd, mode) == 0)
        return take_fd(&fd);
    int saved = errno;
    unlinkat(dir, name, 0);
    errno = saved;
    return -1;
}

void folder_move_aside(int dir, const char *name)
{
    renameat(dir, name, dir, word_of("%.40s.aside-%s", name, id_text(random_id()).text).text);
}

int folder_open_own(int dir, const char *name, int flags, mode_t mode, struct stat *status)
{
    for (int attempt = 0; attempt < 3; attempt++) {
        auto_close int fd = folder_open_file(dir, name, flags, S_IFREG, status);
        if (fd >= 0 && status->st_uid == geteuid())
            return take_fd(&fd);
        if (fd >= 0 || errno == EINVAL || errno == EACCES)
            folder_move_aside(dir, name);
        else if (errno != ENOENT)
            return -1;
        close_fd(&fd);
        fd = folder_create_file(dir, name, flags, mode);
        if (fd >= 0 || errno != EEXIST)
            return fd >= 0 && fstat(fd, status) == 0 ? take_fd(&fd) : -1;
    }
    return -1;
}

int folder_make_shared(int dir, const char *name, mode_t mode)
{
    struct word draft = word_of(".gpulease-%s", id_text(random_id()).text);
    if (S_ISDIR(mode) && mkdirat(dir, draft.text, 0700) < 0)
        return -1;
    auto_close int fd = S_ISDIR(mode) ? openat(dir, draft.text, OPEN_FOLDER)
                                      : folder_create_file(dir, draft.text, O_RDWR, 0600);
    /* A plain rename could replace what someone else has just made, but NFS has no other. */
    if (fd >= 0 && fchmod(fd, mode & 0777) == 0 &&
        (renameat2(dir, draft.text, dir, name, RENAME_NOREPLACE) == 0 ||
         (errno == EINVAL && renameat(dir, draft.text, dir, name) == 0)))
        return 0;
    int cause = errno;
    unlinkat(dir, draft.text, S_ISDIR(mode) ? AT_REMOVEDIR : 0);
    errno = cause;
    return cause == EEXIST || cause == ENOTEMPTY ? 0 : -1;
}

/* Opens *fd unless it is open and still there. Sets *was_missing if it had to be made. */
static bool open_shared(int dir, const char *name, int *fd, bool *was_missing)
{
    if (*fd >= 0 && !is_unlinked(*fd))
        return true;
    int opened = openat(dir, name, OPEN_FOLDER);
    bool missing = opened < 0 && errno == ENOENT;
    if (missing && folder_make_shared(dir, name, S_IFDIR | 0777) == 0)
        opened = openat(dir, name, OPEN_FOLDER);
    if (opened < 0)
        return false;
    close_fd(fd);
    *fd = opened;
    *was_missing |= missing;
    return true;
}

static int remove_file(const char *name, void *dir)
{
    unlinkat(*(int *)dir, name, 0);
    return 0;
}

/* Removes the folder of an earlier boot. Nothing there can be alive. */
static int remove_if_old(const char *name, void *root)
{
    struct stat status;
    int64_t boot_ns = clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_BOOTTIME);
    auto_close int live = openat(*(int *)root, name, OPEN_FOLDER);
    auto_close int held = live < 0 ? -1 : openat(live, "held", OPEN_FOLDER);
    /* Its change time cannot be set back, and moving a folder here renews it. */
    if (name[0] != 'v' || held < 0 || fstat(live, &status) < 0 ||
        status.st_ctime >= boot_ns / SECOND)
        return 0;
    directory_list(held, remove_file, &held);
    unlinkat(live, "held", AT_REMOVEDIR);
    directory_list(live, remove_file, &live);
    unlinkat(*(int *)root, name, AT_REMOVEDIR);
    return 0;
}

/* The driver's library comes before its device, since a container has the host's own copy of the
 * library but may have a new device node. Stand-in machines share one library and their UUIDs, so
 * there the machine's folder takes its place. */
static int open_driver_file(void)
{
    static const char *const paths[] = {"/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1",
                                        "/usr/lib/aarch64-linux-gnu/libnvidia-ml.so.1",
                                        "/usr/lib64/libnvidia-ml.so.1",
                                        "/usr/lib/libnvidia-ml.so.1",
                                        "/usr/lib/wsl/lib/libnvidia-ml.so.1",
                                        "/usr/local/nvidia/lib64/libnvidia-ml.so.1",
                                        "/run/opengl-driver/lib/libnvidia-ml.so.1",
                                        "/dev/nvidiactl"};
    const char *stand_in = getenv("SIM_DIR");
    errno = 0;
    int fd = stand_in ? open(stand_in, OPEN_DIRECTORY) : -1;
    if (fd >= 0 && faccessat(fd, "machine", F_OK, 0) < 0 && errno == ENOENT)
        close_fd(&fd);
    for (int i = 0; fd < 0 && i < LENGTH(paths) && !is_passing_failure(); i++)
        fd = open(paths[i], O_RDONLY | O_CLOEXEC);
    return fd;
}

static int open_parent(struct folder *folder, struct gpulease_error *error)
{
    const char *path = folder_path();
    if (*path != '/' || strlen(path) >= sizeof folder->path)
        return fail(error, GPULEASE_INVALID,
                    "GPULEASE_DIR=%.200s is not an absolute path of under %zu bytes", path,
                    sizeof folder->path);
    text_copy(folder->path, sizeof folder->path, path);
    for (size_t end = strlen(path) - 1; end > 0 && folder->path[end] == '/'; end--)
        folder->path[end] = '\0';
    char parent[sizeof folder->path];
    text_copy(parent, (size_t)(basename(folder->path) - folder->path) + 1, folder->path);
    folder->parent = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->parent < 0 && errno == EACCES)
        folder->parent = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return folder->parent < 0 ? folder_fail(folder, "reach", error) : 0;
}

int folder_check_format(const struct folder *folder, struct gpulease_error *error)
{
    struct flock other = {
        .l_type = F_WRLCK, .l_start = STATE_FORMAT + 1, .l_len = LAST_FORMAT - STATE_FORMAT};
    if (fcntl(folder->root, F_OFD_GETLK, &other) < 0 || other.l_type == F_UNLCK)
        return 0;
    return fail(error, GPULEASE_STATE,
                "a newer gpulease (format %d) is at work in %s; upgrade this one",
                (int)other.l_start, folder->path);
}

void folder_announce(const struct folder *folder)
{
    fcntl(folder->root, F_OFD_SETLK,
          &(struct flock){.l_type = F_RDLCK, .l_start = STATE_FORMAT, .l_len = 1});
    /* systemd-tmpfiles does not age a folder that is locked. */
    flock(folder->root, LOCK_SH | LOCK_NB);
}

int folder_open(struct folder *folder, struct gpulease_error *error)
{
    int result = folder->parent < 0 ? open_parent(folder, error) : 0;
    if (result < 0)
        return result;
    if (folder->driver < 0 && (folder->driver = open_driver_file()) < 0 && is_passing_failure())
        return folder_fail(folder, "open", error);
    if (!*proc_boot_id())
        return fail(error, GPULEASE_SYSTEM, "cannot read the boot id: %m; is /proc mounted?");
    struct word live = word_of("v%d-%s", STATE_FORMAT, proc_boot_id());
    /* Someone may be deleting it while it is made. */
    for (int attempt = 0; attempt < 5; attempt++) {
        bool is_new = false;
        if (open_shared(folder->parent, basename(folder->path), &folder->root, &is_new) &&
            open_shared(folder->root, live.text, &folder->live, &is_new) &&
            open_shared(folder->live, "held", &folder->held, &is_new)) {
            if (is_new)
                directory_list(folder->root, remove_if_old, &folder->root);
            return folder_check_format(folder, error);
        }
        if (errno != ENOENT)
            break;
    }
    return folder_fail(folder, "open", error);
}

void folder_close(struct folder *folder)
{
    close_fd(&folder->held);
    close_fd(&folder->live);
    close_fd(&folder->root);
    close_fd(&folder->parent);
    close_fd(&folder->driver);
}
