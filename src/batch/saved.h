/* A run keeps the options that it was given, so that a resume need not repeat them. */
#pragma once

#include "batch/batch.h"

/* Fills in the options that were not given, if the run has kept any. */
int saved_load(struct batch *batch);

int saved_store(const struct batch *batch);
