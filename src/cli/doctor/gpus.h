/* The checks of which GPUs there are, and of which a request would get. */
#pragma once

#include "cli/doctor.h"

void check_settings(struct doctor *doctor);
void check_driver(struct doctor *doctor);
void check_numbering(struct doctor *doctor);
void check_environment(struct doctor *doctor);
