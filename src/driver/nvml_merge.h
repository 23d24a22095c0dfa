/* Makes one reading of what the cards have answered. */
#pragma once

#include "driver/nvml_card.h"

#define TOO_MANY_GPUS "this machine is past the limit of %d GPUs and MIG instances"

/* A card that is NULL is silent, and keeps what `earlier` knew of it. The caller frees *reading,
 * and fills in its times and the driver's version. */
int cards_merge(struct card *const *cards, int count, const struct machine *earlier,
                struct reading **reading, struct gpulease_error *error);
