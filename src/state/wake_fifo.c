#include "state/wake_fifo.h"

#include "base/clock.h"
#include "base/units.h"

#include <sys/ioctl.h>

static struct word fifo_name(uint64_t id)
{
    return word_of("%s.bell", id_text(id).text);
}

/* For reading too, so that writing never raises SIGPIPE and polling never reports a hang-up. */
static int open_fifo(const struct folder *folder, uint64_t id, struct stat *status)
{
    return folder_open_file(folder->live, fifo_name(id).text, O_RDWR, S_IFIFO, status);
}

static int unread_bytes(int fd)
{
    int count = 0;
    return fd >= 0 && ioctl(fd, FIONREAD, &count) == 0 ? count : 0;
}

int wake_fifo_create(const struct folder *folder, uint64_t id)
{
    struct stat status;
    if (mkfifoat(folder->live, fifo_name(id).text, 0600) < 0 && errno != EEXIST)
        return -1;
    auto_close int fd = open_fifo(folder, id, &status);
    if (fd < 0 || fchmod(fd, 0666) < 0)
        return -1;
    /* A user's pipes share a quota, past which all their new pipes are small. */
    fcntl(fd, F_SETPIPE_SZ, 4096);
    return take_fd(&fd);
}

void wake_fifo_unlink(const struct folder *folder, uint64_t id)
{
    unlinkat(folder->live, fifo_name(id).text, 0);
}

enum wakeup wake_fifo_drain(int fd)
{
    char wakeups[4096];
    ssize_t count = read(fd, wakeups, sizeof wakeups);
    if (count <= 0 || (count == 1 && wakeups[0] == WAKEUP_PING))
        return WAKEUP_NONE;
    return memchr(wakeups, WAKEUP_SCHEDULE, (size_t)count) ? WAKEUP_SCHEDULE : WAKEUP_POLL;
}

void wake_fifo_send(const struct folder *folder, uint64_t id, enum wakeup wakeup)
{
    struct stat status;
    auto_close int fd = open_fifo(folder, id, &status);
    /* Every write renews the FIFO's time, by which an ignored wakeup is told. So none is added to
     * one that is still unread, unless it is more urgent. */
    if (fd >= 0 && unread_bytes(fd) < (wakeup == WAKEUP_SCHEDULE ? 2 : 1))
        (void)!write(fd, &(char){(char)wakeup}, 1);
}

int64_t wake_fifo_unread_ns(const struct folder *folder, uint64_t id)
{
    struct stat status;
    auto_close int fd = open_fifo(folder, id, &status);
    if (fd < 0 || !unread_bytes(fd))
        return fd < 0 ? UNKNOWN : 0;
    double sent_s = (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / SECOND;
    double age_ns = (double)clock_ns(CLOCK_REALTIME) - sent_s * SECOND;
    /* A time in the future, after the clock was set back, must not pass for recent for ever. */
    return (int64_t)MIN(MAX(age_ns, -age_ns), (double)DAY);
}
