#include "batch/logs.h"

#include "base/units.h"
#include "job/say.h"
#include "os/file.h"

#define LOCK_NAME "batch.lock"
#define TASKS_NAME "tasks"
#define RUN_PREFIX "run-"

/* The parts of each count have a range of bytes, and the tasks come after them all. */
#define PARTS_AT(count) ((off_t)(count)*MAX_PARTS)
#define TASKS_AT PARTS_AT(MAX_PARTS + 1)

static int complain_of_folder(const char *path)
{
    return complain("cannot use the log folder %s: %m; name another with --logs", path);
}

static bool lock_byte(int fd, off_t at, short type)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){type, SEEK_SET, at, 1}) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

/* A length of 0 has no end. */
static bool is_locked(int fd, off_t at, off_t length)
{
    struct flock range = {F_WRLCK, SEEK_SET, at, length};
    return fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

int logs_open_lock(const struct logs *logs)
{
    return openat(logs->run, LOCK_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
}

bool logs_lock_task(int lock, uint64_t key)
{
    return lock_byte(lock, TASKS_AT + (off_t)(key >> 2), F_WRLCK);
}

void logs_unlock_task(int lock, uint64_t key)
{
    lock_byte(lock, TASKS_AT + (off_t)(key >> 2), F_UNLCK);
}

bool logs_has_running_tasks(const struct logs *logs)
{
    return is_locked(logs->lock, TASKS_AT, 0);
}

/* Locks first and looks second, so that of two rivals at least one sees the other. */
static bool lock_part(int lock, struct part part)
{
    off_t own = PARTS_AT(part.count), beyond = own + part.count;
    return lock_byte(lock, own + part.index, F_WRLCK) && !is_locked(lock, 0, own) &&
           !is_locked(lock, beyond, TASKS_AT - beyond);
}

static struct word results_name(struct part part)
{
    return part.count == 1 ? word_of("results.jsonl")
                           : word_of("results-%d-of-%d.jsonl", part.index + 1, part.count);
}

bool logs_is_results(const char *name)
{
    const char *dot = strchr(name, '.');
    return text_starts_with(name, "results") && dot && strcmp(dot, ".jsonl") == 0;
}

bool logs_holds_list(const struct logs *logs, const char *path)
{
    return path && text_starts_with(path, logs->path) &&
           text_starts_with(path + strlen(logs->path), "/" LIST_PREFIX);
}

static int note_run(const char *name, void *latest)
{
    int number;
    if (text_starts_with(name, RUN_PREFIX) &&
        parse_integer("", name + strlen(RUN_PREFIX), 1, INT32_MAX / 2, &number, NULL) == 0)
        *(int *)latest = MAX(*(int *)latest, number);
    return 0;
}

/* Returns 0 if there is none. */
static int latest_run(int folder)
{
    int latest = 0;
    directory_list(folder, note_run, &latest);
    return latest;
}

static bool is_run(int folder)
{
    return faccessat(folder, LOCK_NAME, F_OK, 0) == 0;
}

/* In a shared folder, another user's run is neither to be believed nor to be told secrets. */
static bool is_anothers(int folder, int number)
{
    struct stat status;
    return fstatat(folder, word_of(RUN_PREFIX "%d", number).text, &status, AT_SYMLINK_NOFOLLOW) ==
               0 &&
           status.st_uid != geteuid();
}

/* Commands and their output may hold secrets, so a run is private. */
static bool open_run(struct logs *logs, const char *folder, int number, bool make)
{
    snprintf(logs->path, sizeof logs->path, "%s/" RUN_PREFIX "%d", folder, number);
    close_fd(&logs->run);
    if (!make || mkdir(logs->path, 0700) == 0 || errno == EEXIST)
        logs->run = open(logs->path, OPEN_DIRECTORY);
    return logs->run >= 0;
}

int logs_find(struct logs *logs, const char *folder)
{
    auto_close int fd = open(folder, OPEN_DIRECTORY);
    if (fd < 0)
        return errno == ENOENT ? 0 : complain_of_folder(folder);
    if (is_run(fd)) {
        text_copy(logs->path, sizeof logs->path, folder);
        logs->run = take_fd(&fd);
        return 0;
    }
    int latest = latest_run(fd), number = latest;
    while (is_anothers(fd, number))
        number--;
    if (!latest || open_run(logs, folder, number, false))
        return 0;
    if (number == latest)
        return complain_of_folder(logs->path);
    return complain("%s/" RUN_PREFIX "%d is another user's; name the run to resume with --logs",
                    folder, latest);
}

static int open_results(const struct logs *logs, struct part part, int flags)
{
    return openat(logs->run, results_name(part).text,
                  O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | flags, 0666);
}

/* Whether the file has the results of a batch that was cut into another number of parts. */
static int is_of_another_launch(const char *name, void *count)
{
    return logs_is_results(name) && !strstr(name, word_of("-of-%d.", *(int *)count).text);
}

/* The parts of a launch start at any time and cannot talk. Each takes the latest run if that has
 * only its siblings' results, and else the next. */
static int begin_run(struct logs *logs, const char *folder, struct part part, bool resume)
{
    auto_close int fd = make_directories(folder, 0777);
    if (fd < 0)
        return complain_of_folder(folder);
    if (!resume && is_run(fd))
        return complain("%s holds an earlier batch; add --resume, or name another folder", folder);
    for (int number = MAX(latest_run(fd), 1); logs->results < 0; number++) {
        if (is_anothers(fd, number))
            continue;
        if (!open_run(logs, folder, number, true))
            return complain_of_folder(logs->path);
        if (!resume && directory_list(logs->run, is_of_another_launch, &part.count) != 0)
            continue;
        logs->results = open_results(logs, part, resume ? 0 : O_EXCL);
        if (logs->results < 0 && errno != EEXIST)
            return complain_of_folder(logs->path);
    }
    return 0;
}

/* A torn last line must not swallow the next. */
static bool end_last_line(int fd)
{
    char last;
    off_t size = lseek(fd, 0, SEEK_END);
    return size <= 0 || (pread(fd, &last, 1, size - 1) == 1 && last == '\n') ||
           write(fd, "\n", 1) == 1;
}

int logs_enter(struct logs *logs, const char *folder, struct part part, bool resume)
{
    if (logs->run >= 0)
        logs->results = open_results(logs, part, 0);
    else if (begin_run(logs, folder, part, resume) != 0)
        return EXIT_TROUBLE;
    if (logs->results < 0 || (logs->lock = logs_open_lock(logs)) < 0 ||
        (mkdirat(logs->run, TASKS_NAME, 0777) < 0 && errno != EEXIST))
        return complain_of_folder(logs->path);
    if (!lock_part(logs->lock, part))
        return complain("another batch is at work in %s; wait for it, or end it", logs->path);
    return end_last_line(logs->results) ? 0 : complain_of_folder(logs->path);
}

bool logs_remove_if_empty(const struct logs *logs)
{
    return lseek(logs->results, 0, SEEK_END) == 0 &&
           unlinkat(logs->run, TASKS_NAME, AT_REMOVEDIR) == 0 &&
           unlinkat(logs->run, LOCK_NAME, 0) == 0 && unlinkat(logs->run, OPTIONS_NAME, 0) == 0 &&
           unlinkat(logs->run, results_name((struct part){0, 1}).text, 0) == 0 &&
           rmdir(logs->path) == 0;
}

int logs_create_output(const struct logs *logs, int number, struct word *name)
{
    *name = word_of(TASKS_NAME "/%d.log", number);
    for (int copy = 2;; copy++) {
        int fd =
            openat(logs->run, name->text, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0 || errno != EEXIST)
            return fd;
        *name = word_of(TASKS_NAME "/%d.%d.log", number, copy);
    }
}
