/* The detached jobs that a command's operands name. */
#pragma once

#include "detach/store_list.h"

/* Adds each that exists, and complains of the others. Returns the exit status. */
int list_named_jobs(const struct store *store, char **names, struct job_list *list);
