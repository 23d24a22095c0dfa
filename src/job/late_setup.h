/* The environment of a program that has no lease yet, under --late or `auto`. */
#pragma once

#include "os/variables.h"
#include "policy/request.h"

/* Where the hook should be, going by where the command is. It may not exist. */
const char *late_hook_path(void);

/* Fails if the hook is missing, or the request or the command cannot be late. Reads no driver. */
int late_check(const struct gpulease_request *request, char *const *argv,
               struct gpulease_error *error);

/* The variables that hide every GPU and make CUDA load the hook. */
void late_arm(struct variables *variables);

/* Those that undo it, apart from any that the user has changed since. */
void late_disarm(struct variables *variables);
