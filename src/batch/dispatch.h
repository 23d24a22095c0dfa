/* Hands tasks to slots. The next is handed out only when the last has its lease, so the batch grows
 * to what the GPUs allow while it keeps a single place in the queue. */
#pragma once

#include "batch/batch.h"

/* Runs the tasks. Returns, as waitpid would, why it stopped early, or 0. */
int batch_dispatch(struct batch *batch);
