/* The probe reads NVML in another thread or process, under a deadline, since the driver can hang.
 * One probe serves the whole process. It stays attached for a few seconds, which makes the next
 * reading cheap. */
#pragma once

#include "driver/reading.h"
#include "os/loop.h"

/* `earlier` may be NULL; it saves asking for what never changes. The caller frees *reading. */
int probe_read(const struct reading *earlier, struct reading_options options,
               struct reading **reading, struct gpulease_error *error);

/* For programs with one thread: makes the probe a child, so that NVML's 15 MB leave with it. Waits
 * for it serve `loop`, which may be NULL, and can then fail with ERROR_INTERRUPTED. */
void probe_use_child(struct loop *loop);

/* Detaches now. */
void probe_stop(void);

/* Detaches, and gives the child a moment to be reaped. */
void probe_finish(void);

/* For a caller that reaps any child: whether this one is a probe, and that one has been reaped. */
bool probe_is_child(pid_t pid);
void probe_note_reaped(pid_t pid);
