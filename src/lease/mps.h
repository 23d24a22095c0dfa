/* The user's own MPS daemon for a set of GPUs.
 *
 * It lives in a private folder. Every lease that uses it holds a shared lock on `users` there. A
 * shell beside the daemon waits for that lock, which it gets when the last of them has gone, by
 * whatever death; it then stops the daemon and removes the folder. */
#pragma once

#include "base/text.h"

struct word mps_folder_for(const char *state_folder, const char *uuids);

/* Joins the daemon, starting it if need be. *lock keeps it alive; detach whatever the result. */
int mps_attach(const char *folder, const char *uuids, int64_t timeout_ns, int *lock,
               struct gpulease_error *error);
void mps_detach(int *lock);
