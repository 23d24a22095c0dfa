/* The checks of the state folder. It must be one and the same for everyone on the machine, and for
 * nobody else. */
#pragma once

#include "cli/doctor.h"

void check_folder(struct doctor *doctor);
