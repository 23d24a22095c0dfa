/* Loading NVML, and taking a reading in the calling thread. Any of these calls can hang. */
#pragma once

#include "driver/nvml_api.h"

/* `nvml` starts as all zeros, and stays attached until nvml_stop. */
int nvml_read(struct nvml *nvml, const struct machine *earlier, bool with_utilization,
              struct reading **reading, struct gpulease_error *error);
void nvml_stop(struct nvml *nvml);
