/* The wrapper is the gpulease that the user started. It forks the keeper, and then only passes
 * signals to it and its status back, so killing it frees nothing. */
#pragma once

#include "base/base.h"

/* Returns only in the keeper, with its channel to the wrapper; or -1 with errno. All signals must
 * be blocked already, and readable from `signals`, so that none is lost during the fork. */
int wrapper_fork(int signals);

/* Tells the wrapper how to end. Unless the keeper `lingers`, the wrapper waits for it to exit. */
void wrapper_report(int channel, int status, bool lingers);
