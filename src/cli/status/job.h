/* One job, a line for each fact. */
#pragma once

#include "base/json.h"
#include "cli/view/screen.h"

void status_draw_job(const struct screen *screen, const json_t *job);
