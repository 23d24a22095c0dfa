#include "state/lease_mark.h"

#include "state/gpu_lock.h"
#include "state/parking.h"

static struct flock lock_of(uint64_t id, enum lease_mark mark, short type)
{
    off_t byte = GPU_LOCKS_END + mark * GPU_LOCK_SPAN + (off_t)(id % GPU_LOCK_SPAN);
    return (struct flock){.l_type = type, .l_start = byte, .l_len = 1};
}

static void set_through(int fd, uint64_t id, enum lease_mark mark, bool is_set)
{
    struct flock lock = lock_of(id, mark, is_set ? F_RDLCK : F_UNLCK);
    fcntl(fd, F_OFD_SETLK, &lock);
}

void lease_mark_set(const struct folder *folder, uint64_t id, enum lease_mark mark, bool is_set)
{
    set_through(folder_outermost(folder), id, mark, is_set);
}

bool lease_mark_is_set(const struct folder *folder, uint64_t id, enum lease_mark mark)
{
    struct flock lock = lock_of(id, mark, F_WRLCK);
    return fcntl(folder_outermost(folder), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool lease_mark_suspend(const struct folder *folder, uint64_t id, int *fd)
{
    /* The job inherits the folder's own descriptor, and would keep the mark after a kill. */
    if (*fd < 0)
        *fd = reopen_file(folder_outermost(folder), O_RDONLY);
    set_through(*fd, id, MARK_SUSPENDED, true);
    return !lease_mark_is_set(folder, id, MARK_UNTRACKED);
}

void lease_mark_follow(const struct folder *folder, uint64_t id, struct parking *parking, int *fd)
{
    if (parking_state_of(parking->phase) != JOB_IS_RUNNING) {
        if (!lease_mark_suspend(folder, id, fd))
            parking->is_wanted = true;
    } else if (*fd >= 0) {
        /* A forked child may have a copy of the descriptor, so closing it is not enough. */
        set_through(*fd, id, MARK_SUSPENDED, false);
        close_fd(fd);
    }
}
