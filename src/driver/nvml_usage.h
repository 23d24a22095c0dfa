/* A GPU's memory, mode, utilisation and processes. */
#pragma once

#include "driver/nvml_card.h"

/* `gpu` is one of the card's, and `handle` is its own. */
void nvml_read_usage(struct card *card, nvml_device handle, struct gpu *gpu);
