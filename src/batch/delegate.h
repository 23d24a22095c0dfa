/* Leaving the tasks to another `gpulease batch`, which resumes this one's run. */
#pragma once

#include "base/arguments.h"
#include "batch/batch.h"

/* Stores the list in the run, and adds what follows `gpulease batch` for the other process. That
 * needs the run's lock, so this one gives it up. */
int batch_delegate(struct batch *batch, struct arguments *arguments);

/* --detach. Returns the exit status. */
int batch_detach(struct batch *batch);
