/* The process takes a lease of its own, as if it had called gpulease_use, and offers it to its
 * descendants. If that fails, the program is ended. */
#pragma once

#include "hook/finding.h"
#include "lease/hook_setup.h"

/* Under `auto`: the lease that AUTO_VARIABLE describes. */
enum finding share_take(const char *options);

/* For a process whose lease has ended before it started CUDA: the same GPUs, on the same terms. */
enum finding share_take_again(const struct hook_note *note);
