/* Noticing that the program calls CUDA.
 *
 * Each call to CUDA takes one of libcuda's read-write locks on the caller's thread, also one that
 * then blocks because the process is parked. An idle process takes none. A call to NVML blocks too,
 * but on a mutex that the driver keeps locked for as long as the process is parked. */
#pragma once

#include "base/base.h"

bool activity_watch(void);

/* The locks that these two threads take are the parking's own doing. */
void activity_ignore(pid_t parker, pid_t restorer);

bool activity_is_ignored(void); /* for the calling thread */

/* For a call that has been noticed in another way. */
void activity_note(void);

/* Notes which mutexes those threads lock and leave locked, until it is called with false. Forget
 * them before the driver may free them. */
void activity_track_mutexes(bool tracks);
void activity_forget_mutexes(void);

/* Whether there has been a call since this was last asked. */
bool activity_take(void);
