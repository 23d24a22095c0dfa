/* The environment of a program that has no lease yet, under --late or `auto`. */
#pragma once

#include "os/variables.h"
#include "policy/request.h"

/* Fails if the hook does not load, or the request or the command cannot be late. Reads no driver.
 */
int late_check(const struct gpulease_request *request, char *const *argv,
               struct gpulease_error *error);

/* The variables that hide every GPU and make CUDA load the hook, for a request of so many GPUs. */
void late_arm(int count, struct variables *variables);

/* Those that undo it, apart from any that the user has changed since. */
void late_disarm(struct variables *variables);
