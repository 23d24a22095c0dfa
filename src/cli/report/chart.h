/* One field of a report's timeline, as a bar chart. */
#pragma once

#include "base/json.h"
#include "cli/view/screen.h"

/* Draws nothing if the field is 0 throughout. */
void report_chart(const struct screen *screen, const json_t *report, const char *key,
                  const char *title);
