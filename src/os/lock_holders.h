/* Who holds a file's lock, as the kernel tells it. Unlike a PID in a record, it cannot be forged.
 */
#pragma once

#include "base/base.h"

/* A process with a descriptor through which an exclusive flock is held. */
struct lock_holder {
    pid_t pid;
    int proc; /* its folder in /proc */
    dev_t device;
    ino_t inode;
    bool took_it; /* rather than inherited it */
};

/* Visits the holders that belong to the file's owner, apart from this process. Unless `only` is 0,
 * no other process is examined. */
void lock_holders_visit(pid_t only, void (*visit)(const struct lock_holder *holder, void *context),
                        void *context);

void lock_holder_signal(const struct lock_holder *holder, int number);
