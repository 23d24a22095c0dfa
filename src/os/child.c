#include "os/child.h"

#include "base/clock.h"
#include "os/channel.h"
#include "os/file.h"
#include "os/signals.h"

#include <pthread.h>
#include <sys/mman.h>

/* Clear of the numbers that shell scripts use. */
#define FIRST_SHARED_FD 40

/* Runs in the child of vfork, and so only makes system calls. Returns errno. */
static int execute(const struct child_options *options, char **environment)
{
    static const struct signal_state defaults;
    const struct signal_state *signals = options->signals ? options->signals : &defaults;
    /* In a program that has closed its stdio, a source could be overwritten before it is used. */
    int stdio[STDERR_FILENO + 1];
    for (int fd = 0; fd < LENGTH(stdio); fd++) {
        stdio[fd] = options->stdio ? options->stdio[fd] : -1;
        if (stdio[fd] >= 0 && stdio[fd] <= fd)
            stdio[fd] = fcntl(stdio[fd], F_DUPFD_CLOEXEC, LENGTH(stdio));
    }
    for (int fd = 0; fd < LENGTH(stdio); fd++)
        if (stdio[fd] >= 0 && dup2(stdio[fd], fd) < 0)
            return errno;
    if (!options->signals) {
        setsid();
        signals_reset();
        close_inherited_fds(-1);
    }
    for (int i = 0; i < options->shared_fd_count; i++)
        if (options->shared_fds[i] >= 0)
            fcntl(options->shared_fds[i], F_DUPFD, FIRST_SHARED_FD);
    if (options->cpus)
        sched_setaffinity(0, sizeof *options->cpus, options->cpus);
    if (signals->ignores_sigchld)
        signal(SIGCHLD, SIG_IGN);
    sigprocmask(SIG_SETMASK, &signals->mask, NULL);
    execvpe(options->program ? options->program : options->argv[0], options->argv, environment);
    return errno;
}

static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

/* posix_spawn can neither set the affinity nor run a script that has no #! line. */
static pid_t vfork_and_execute(const struct child_options *options, char **environment,
                               volatile int *failure)
{
    // NOLINTBEGIN(clang-analyzer-*vfork,clang-analyzer-unix.Vfork)
    pid_t pid = vfork();
    if (pid == 0) {
        *failure = execute(options, environment);
        _exit(EXIT_FAILURE);
    }
    // NOLINTEND(clang-analyzer-*vfork,clang-analyzer-unix.Vfork)
    return pid;
}

enum child_result child_start(const struct child_options *options, pid_t *pid)
{
    static const struct variables unchanged;
    auto_free char **environment =
        variables_merge(options->variables ? options->variables : &unchanged);
    volatile int failure = 0;
    sigset_t mask = block_signals();
    *pid = environment ? vfork_and_execute(options, environment, &failure) : -1;
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    if (!failure)
        return *pid < 0 ? CHILD_NOT_FORKED : CHILD_STARTED;
    TEMP_FAILURE_RETRY(waitpid(*pid, NULL, 0));
    errno = failure;
    return CHILD_NOT_EXECUTED;
}

enum child_result child_start_embedded(const char *start, const char *end,
                                       struct child_options options, pid_t *pid)
{
    auto_close int program = memfd_create(options.argv[0], MFD_CLOEXEC);
    struct word path = word_of("/proc/self/fd/%d", program);
    options.program = path.text;
    if (program < 0 || !write_at(program, start, (uintptr_t)end - (uintptr_t)start, 0))
        return CHILD_NOT_FORKED;
    return child_start(&options, pid);
}

pid_t child_fork(int *channel)
{
    auto_close int near = -1, far = -1;
    pid_t pid = channel_pair(&near, &far) ? fork() : -1;
    *channel = pid < 0 ? -1 : take_fd(pid ? &near : &far);
    return pid;
}

int child_fork_orphan(int *channel)
{
    int status = 0;
    pid_t pid = child_fork(channel);
    if (pid == 0 && (pid = fork()) != 0)
        _exit(pid < 0 ? errno : 0);
    if (pid <= 0)
        return pid;
    waitpid(pid, &status, 0);
    errno = WEXITSTATUS(status);
    return status ? -1 : 1;
}

bool child_kill(pid_t pid, int64_t timeout_ns)
{
    int64_t deadline_ns = now_ns() + timeout_ns;
    /* Someone else may have reaped it, so signal only what waitpid shows to be our child. */
    while (pid > 0 && waitpid(pid, NULL, WNOHANG) == 0) {
        kill(pid, SIGKILL);
        if (now_ns() >= deadline_ns)
            return false;
        usleep(100);
    }
    return true;
}

bool thread_start(void *(*run)(void *argument), void *argument)
{
    pthread_t thread;
    sigset_t mask = block_signals();
    int failure = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    errno = failure;
    return !failure && pthread_detach(thread) == 0;
}
