/* Harms a program just before one of its system calls, from outside.
 *
 *   proof_saboteur HARM TASK N PROGRAM [ARGUMENT...]
 *
 * HARM is a signal's number, or minus an errno. It strikes at the Nth call, of those that it can
 * apply to, in the program's TASKth process or thread; the first is 0. Other programs that are
 * started, the loading of libraries and the stand-in's files are spared. It prints a line when it
 * strikes and, once every descendant has ended, how many such calls each task made. With
 * PROOF_EVERY_PROGRAM set, other programs count too. SIGCONT is passed on to whom it has struck.
 *
 * A seccomp filter hands each call to a thread of ours. Unlike ptrace, that follows forks and
 * threads by itself, and is the same on every architecture. It needs Linux 5.5. */
#include "calls.h"

#include <err.h>
#include <linux/filter.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_TASKS 64

static int harm, target_task, target_call, listener;
static _Atomic pid_t stopped;
static struct stat program, saboteur;
static sem_t has_listener;

static struct {
    unsigned id;
    _Atomic int calls;
} tasks[MAX_TASKS];
static _Atomic int task_count;

static bool runs(unsigned id, const struct stat *file)
{
    char path[64];
    struct stat found;
    snprintf(path, sizeof path, "/proc/%u/exe", id);
    return stat(path, &found) == 0 && found.st_ino == file->st_ino && found.st_dev == file->st_dev;
}

static bool may_strike(unsigned id)
{
    return getenv("PROOF_EVERY_PROGRAM") ? !runs(id, &saboteur) : runs(id, &program);
}

static void announce(unsigned id, const struct call *call)
{
    char path[64], name[256] = "";
    snprintf(path, sizeof path, "/proc/%u/exe", id);
    (void)!readlink(path, name, sizeof name - 1);
    dprintf(STDERR_FILENO, "struck: %s %s in %s\n", call->name, call->subject, name);
}

/* It may be in a process group of its own. */
static void pass_on(int number)
{
    if (stopped)
        kill(stopped, number);
}

static int find_task(unsigned id)
{
    int task = 0;
    while (task < task_count && tasks[task].id != id)
        task++;
    if (task == task_count && task < MAX_TASKS)
        tasks[task_count++].id = id;
    return task < MAX_TASKS ? task : -1;
}

static bool is_spared(const char *subject)
{
    return strstr(subject, "/sim") || strstr(subject, "/lib") || strstr(subject, "/ld.so");
}

static bool can_apply(const struct call *call)
{
    for (const int *error = call->errors; *error; error++)
        if (*error == -harm)
            return true;
    return harm > 0 && call->matters;
}

static bool is_due(const struct seccomp_notif *notice, struct call *call)
{
    int task = may_strike(notice->pid) ? find_task(notice->pid) : -1;
    if (task < 0)
        return false;
    /* The loader ends by unmapping its cache. */
    static bool is_loaded;
    is_loaded |= notice->data.nr == SYS_munmap;
    call_describe(notice, call);
    return is_loaded && can_apply(call) && !is_spared(call->subject) &&
           ++tasks[task].calls == target_call && task == target_task;
}

static void *supervise(void *unused)
{
    sem_wait(&has_listener);
    for (;;) {
        struct seccomp_notif notice = {0};
        struct call call;
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
            continue;
        struct seccomp_notif_resp answer = {notice.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        if (is_due(&notice, &call) &&
            ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &notice.id) == 0) {
            stopped = harm == SIGSTOP ? (pid_t)notice.pid : 0;
            announce(notice.pid, &call);
            /* A signal withdraws the call, which a stopped process makes anew when it goes on. */
            if (harm > 0 && kill((pid_t)notice.pid, harm) == 0)
                continue;
            answer = (struct seccomp_notif_resp){notice.id, .error = harm};
        }
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
    return unused;
}

/* Applies to this thread and what it starts. futex is let through, to wake the supervisor. */
static void filter_calls(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                            &(struct sock_fprog){sizeof steps / sizeof *steps, steps});
    if (listener < 0)
        err(2, "seccomp");
    sem_post(&has_listener);
}

/* Returns the status of `first`, as a shell would. */
static int await_descendants(pid_t first)
{
    int result = 0, status;
    for (pid_t pid; (pid = wait(&status)) > 0;) {
        if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
            dprintf(STDERR_FILENO, "crashed: %s\n", strsignal(WTERMSIG(status)));
        if (pid == first)
            result = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
    return result;
}

int main(int argc, char **argv)
{
    if (argc < 5 || stat(argv[4], &program) < 0 || stat("/proc/self/exe", &saboteur) < 0)
        errx(2, "usage: HARM TASK N PATH [ARGUMENT...]");
    harm = (int)strtol(argv[1], NULL, 10);
    target_task = (int)strtol(argv[2], NULL, 10);
    target_call = (int)strtol(argv[3], NULL, 10);

    pthread_t supervisor;
    sem_init(&has_listener, 0, 0);
    pthread_create(&supervisor, NULL, supervise, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    filter_calls();
    pid_t first = fork();
    if (first == 0)
        execv(argv[4], argv + 4);
    if (first <= 0)
        err(2, "%s", argv[4]);
    signal(SIGCONT, pass_on);

    int status = await_descendants(first);
    for (int task = 0; task < task_count; task++)
        dprintf(STDERR_FILENO, "calls: %d\n", tasks[task].calls);
    return status;
}
