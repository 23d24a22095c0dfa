/* Checking a request without queueing it, for jobs that will ask only later. */
#pragma once

#include "os/variables.h"
#include "policy/request.h"

/* Fails if the request can never be met. Otherwise adds what its lease will say about memory, since
 * frameworks read that before CUDA starts. `variables` may be NULL. */
int preflight_check(const struct gpulease_request *request, struct variables *variables,
                    struct gpulease_error *error);

/* The same for a request that has been accepted, whose failure may be one that passes (trouble.h).
 */
int preflight_check_again(const struct gpulease_request *request, struct variables *variables,
                          struct gpulease_error *error);
