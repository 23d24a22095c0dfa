/* The checks of the hook and of MPS. */
#pragma once

#include "cli/doctor.h"

void check_hook(struct doctor *doctor);
void check_mps(struct doctor *doctor);
