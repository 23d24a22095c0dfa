#include "lease/mps.h"

#include "base/clock.h"
#include "base/hash.h"
#include "os/channel.h"
#include "os/child.h"
#include "os/file.h"

#include <sys/file.h>

/* It says one line: "ready", or why not. The server is asked for at once, so that it starts while
 * the job does. */
static const char script[] =
    "cd \"$CUDA_MPS_PIPE_DIRECTORY\" && exec 8>>start && flock 8 || exit\n"
    "control() { echo $1 | timeout 60 nvidia-cuda-mps-control >/dev/null 2>&1; }\n"
    "if ! control get_server_list; then\n"
    "    exec 9<users || exit\n"
    "    { flock 9 && [ users -ef \"$PWD/users\" ] && { control quit; rm -rf \"$PWD\"; }; } \\\n"
    "        >/dev/null 2>&1 8>&- &\n"
    "    nvidia-cuda-mps-control -d >start.log 2>&1 8>&- 9<&- && control get_server_list ||\n"
    "        { tail -q -n 1 start.log control.log 2>/dev/null; exit; }\n"
    "    control \"start_server -uid $(id -u)\" >/dev/null 2>&1 8>&- 9<&- &\n"
    "fi\n"
    "echo ready\n";

/* Returns the locked `users` file, or -1; EAGAIN means that the last daemon is still stopping. */
static int join(const char *path)
{
    struct stat status;
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return -1;
    auto_close int dir = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (dir >= 0 &&
        (fstat(dir, &status) < 0 || status.st_uid != geteuid() || status.st_mode & 022)) {
        errno = EPERM;
        return -1;
    }
    auto_close int fd = dir < 0 ? -1 : openat(dir, "users", O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    bool locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) == 0;
    if (locked && !is_unlinked(fd))
        return take_fd(&fd);
    errno = locked || errno == ENOENT ? EAGAIN : errno;
    return -1;
}

static int start_daemon(const char *folder, const char *uuids, int64_t deadline_ns,
                        struct gpulease_error *error)
{
    auto_variables struct variables variables = {0};
    variables_set(&variables, "CUDA_VISIBLE_DEVICES", uuids);
    variables_set(&variables, "CUDA_MPS_PIPE_DIRECTORY", folder);
    variables_set(&variables, "CUDA_MPS_LOG_DIRECTORY", folder);
    variables_set(&variables, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", NULL);
    variables_set(&variables, "CUDA_INJECTION64_PATH", NULL);
    auto_close int null = open("/dev/null", O_RDONLY | O_CLOEXEC), near = -1, far = -1;
    pid_t pid;
    if (!channel_pair(&near, &far) ||
        child_start(
            &(struct child_options){.argv = (char *[]){"gpulease-mps", "-c", (char *)script, NULL},
                                    .program = "/bin/sh",
                                    .variables = &variables,
                                    .stdio = (int[]){null, far, far}},
            &pid) != CHILD_STARTED)
        return fail(error, GPULEASE_SYSTEM, "cannot start MPS: %m");
    close_fd(&far);
    char line[200] = "";
    for (size_t length = 0;
         !strchr(line, '\n') && loop_wait(NULL, readable(near), deadline_ns) == WAIT_READY;
         length = strlen(line))
        if (read(near, line + length, sizeof line - 1 - length) <= 0)
            break;
    child_kill(pid, SECOND);
    line[strcspn(line, "\n")] = '\0';
    if (strcmp(line, "ready") == 0)
        return 0;
    return fail(
        error, GPULEASE_DRIVER,
        "MPS does not start (%s); see that nvidia-cuda-mps-control works, or leave out --mps",
        *line ? text_trim(line) : "its daemon does not answer");
}

/* Not in the state folder, where others could replace it; and short, since it holds sockets. */
struct word mps_folder_for(const char *state_folder, const char *uuids)
{
    return word_of("/tmp/gpulease-mps-%u-%012llx", geteuid(),
                   (unsigned long long)(hash_text(hash_text(0, state_folder), uuids) >> 16));
}

int mps_attach(const char *folder, const char *uuids, int64_t timeout_ns, int *lock,
               struct gpulease_error *error)
{
    int64_t deadline_ns = now_ns() + timeout_ns;
    while ((*lock = join(folder)) < 0) {
        if (errno != EAGAIN || now_ns() > deadline_ns)
            return fail(error, GPULEASE_DRIVER, "MPS cannot use %s: %m; remove that folder",
                        folder);
        usleep(5000);
    }
    return start_daemon(folder, uuids, deadline_ns, error);
}

void mps_detach(int *lock)
{
    if (*lock >= 0)
        flock(*lock, LOCK_UN);
    close_fd(lock);
}
