/* The caller's own jobs that are neither running nor in the queue. */
#pragma once

#include "base/json.h"
#include "cli/view/screen.h"

void status_draw_recent(const struct screen *screen, const json_t *status);
