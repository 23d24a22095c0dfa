#include "job/workers.h"

#include "driver/probe.h"
#include "job/missing.h"
#include "job/say.h"
#include "lease/held.h"
#include "os/signals.h"

#include <sys/prctl.h>

void workers_reset(struct workers *workers)
{
    workers->started = workers->running = workers->status = 0;
    workers->kill_ns = NEVER;
    workers->terminal = -1;
}

int workers_spawn(struct workers *workers, const struct launch *launch, const struct lease *lease)
{
    const char *program = launch->argv[0];
    if (workers->started == MAX_WORKERS)
        return status_of_exit(complain("past the limit of %d workers", MAX_WORKERS));
    /* Not before now, or an MPS daemon would count as part of the job. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (!workers->running && tcgetpgrp(STDIN_FILENO) == getpgrp() &&
        tcgetattr(STDIN_FILENO, &workers->modes) == 0)
        workers->terminal = STDIN_FILENO;
    /* The job inherits the lease's locks, so it keeps the lease even if the keeper is killed. */
    bool is_held = lease_state(lease) == LEASE_HELD;
    struct lease_fds locks = is_held ? lease_fds(lease) : (struct lease_fds){0};
    struct child_options options = {.argv = launch->argv,
                                    .variables = launch->variables,
                                    .stdio = launch->stdio,
                                    .cpus = launch->cpus,
                                    .signals = &workers->signals,
                                    .shared_fds = locks.fds,
                                    .shared_fd_count = is_held ? LENGTH(locks.fds) : 0};
    enum child_result result = child_start(&options, &workers->pids[workers->started]);
    if (result == CHILD_NOT_FORKED)
        return WORKER_NOT_FORKED;
    if (result == CHILD_NOT_EXECUTED && errno == ENOENT) {
        complain_of_missing(program);
        return status_of_exit(EXIT_NOT_FOUND);
    }
    if (result == CHILD_NOT_EXECUTED) {
        complain("%s: %m", program);
        return status_of_exit(EXIT_CANNOT_RUN);
    }
    workers->started++;
    workers->running++;
    return 0;
}

bool workers_reap(struct workers *workers)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        probe_note_reaped(pid);
        for (int i = 0; i < workers->started; i++) {
            if (workers->pids[i] != pid)
                continue;
            workers->pids[i] = 0;
            workers->running--;
            workers->failed = workers->status ? workers->failed : i;
            workers->status = workers->status ? workers->status : status;
        }
    }
    return pid == 0 || errno != ECHILD;
}

void workers_terminate(struct workers *workers)
{
    if (workers->kill_ns != NEVER)
        return;
    workers->kill_ns = now_ns() + GRACE_NS;
    proc_signal_descendants(SIGTERM);
}

static void forget_terminal(struct workers *workers)
{
    if (workers->terminal > STDERR_FILENO)
        close(workers->terminal);
    workers->terminal = -1;
}

void workers_kill_if_due(struct workers *workers)
{
    if (now_ns() < workers->kill_ns)
        return;
    proc_signal_descendants(SIGKILL);
    workers->kill_ns = now_ns() + SECOND / 4;
    /* A killed shell or editor cannot restore the terminal, and the user's shell will not, since it
     * sees the wrapper exit normally. */
    if (workers->terminal >= 0)
        tcsetattr(workers->terminal, TCSANOW, &workers->modes);
    forget_terminal(workers);
}

void workers_shed_fds(struct workers *workers, int last_standard)
{
    if (last_standard == STDERR_FILENO)
        forget_terminal(workers);
    if (workers->terminal == STDIN_FILENO)
        workers->terminal = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close_inherited_fds(last_standard);
}
