/* --slurm: each element of a job array runs one part of the batch. */
#pragma once

#include "batch/batch.h"

/* Returns as batch_dispatch. */
int batch_submit_array(struct batch *batch);
