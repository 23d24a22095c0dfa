/* A report as tables, or as CSV. */
#pragma once

#include "base/json.h"
#include "cli/view/screen.h"

/* Unless `all` is set, only the largest rows are shown. */
void report_draw(const struct screen *screen, const json_t *report, bool all);
void report_print_csv(const json_t *report);
