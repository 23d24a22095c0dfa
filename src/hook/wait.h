/* Waiting inside somebody else's program, whose signal handlers stay as they are.
 *
 * A handler for a signal that asks the program to stop ends the wait. Others are put off, since
 * CUDA starts only once and a stray SIGCHLD would cost the process its GPU for good. */
#pragma once

#include "base/base.h"

void wait_begin(void);
bool wait_for(int fd); /* false, having said so, if it was interrupted */
void wait_end(void);
