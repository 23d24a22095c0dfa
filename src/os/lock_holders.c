#include "os/lock_holders.h"

#include "os/file.h"
#include "os/proc.h"

#include <signal.h>
#include <sys/syscall.h>

#define PIDFD_SEND_SIGNAL 424 /* on every architecture; older headers lack it */

struct search {
    void (*visit)(const struct lock_holder *holder, void *context);
    void *context;
    int processes, descriptors;
    struct lock_holder holder;
};

static int visit_descriptor(const char *name, void *context)
{
    struct search *search = context;
    struct lock_holder *holder = &search->holder;
    char text[512] = "";
    auto_close int info = openat(search->descriptors, name, O_RDONLY | O_CLOEXEC);
    const char *lock =
        info >= 0 && read(info, text, sizeof text - 1) > 0 ? strstr(text, " FLOCK ") : NULL;
    int64_t taker = lock ? number_after(lock, " WRITE ") : UNKNOWN;
    /* Only now is the file itself asked, since any other may be on a server that has hung. */
    struct stat file;
    if (taker == UNKNOWN || fstatat(holder->proc, word_of("fd/%s", name).text, &file, 0) < 0 ||
        file.st_uid != proc_describe(holder->pid).uid)
        return 0;
    holder->device = file.st_dev;
    holder->inode = file.st_ino;
    holder->took_it = taker == holder->pid;
    search->visit(holder, search->context);
    return 0;
}

static int visit_process(const char *name, void *context)
{
    struct search *search = context;
    pid_t pid = (pid_t)strtol(name, NULL, 10);
    if (pid <= 0 || pid == getpid())
        return 0;
    auto_close int proc = openat(search->processes, name, OPEN_DIRECTORY);
    auto_close int descriptors = openat(proc, "fdinfo", OPEN_DIRECTORY);
    search->holder = (struct lock_holder){.pid = pid, .proc = proc};
    search->descriptors = descriptors;
    directory_list(descriptors, visit_descriptor, search);
    return 0;
}

void lock_holders_visit(pid_t only, void (*visit)(const struct lock_holder *holder, void *context),
                        void *context)
{
    auto_close int processes = open("/proc", OPEN_DIRECTORY);
    struct search search = {.visit = visit, .context = context, .processes = processes};
    if (only)
        visit_process(word_of("%d", only).text, &search);
    else
        directory_list(processes, visit_process, &search);
}

void lock_holder_signal(const struct lock_holder *holder, int number)
{
    /* The folder stands for that very process, even if its PID has been reused since. Kernels
     * before 5.1, and some containers, do not have the call. */
    if (syscall(PIDFD_SEND_SIGNAL, holder->proc, number, NULL, 0) < 0 &&
        (errno == ENOSYS || errno == EPERM))
        kill(holder->pid, number);
}
