/* Keeping CUDA on the lease's GPUs. */
#pragma once

#include "lease/hook_setup.h"

/* `asked` is the program's CUDA_VISIBLE_DEVICES. Gives CUDA the right GPUs by UUID, which no GPU
 * that is lost can shift, and corrects the variable for the program if it was wrong. */
void confine_process(const char *asked, const struct hook_note *note, bool counts_within);
