/* `gpulease status ID`: all that is known of one job, from its record, the store or the history. */
#pragma once

#include "base/json.h"

/* `name` is an id or a start of one. The caller drops the reference. */
int inspect_job(const char *name, json_t **job, struct gpulease_error *error);
