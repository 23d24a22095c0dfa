/* The status as tables. */
#pragma once

#include "base/json.h"
#include "cli/view/screen.h"

#define USUAL_ROWS 20
#define ALL_ROWS (-1)

/* Unless most_rows is ALL_ROWS, each list is cut to about that, or to what matters.
 * `only_mine` leaves other users out of the lists, but not out of the table of GPUs. */
void status_draw(const struct screen *screen, const json_t *status, int most_rows, bool only_mine);
