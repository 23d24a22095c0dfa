/* A GPU's memory, mode, utilisation and processes. */
#pragma once

#include "driver/nvml_api.h"

int nvml_read_usage(struct draft *draft, int g, bool with_utilization,
                    struct gpulease_error *error);
