/* Loading NVML, and taking a reading. One card of several that hangs is left out, but any other
 * call can hang. */
#pragma once

#include "driver/nvml_api.h"

/* `nvml` starts as all zeros, and stays attached until nvml_stop. */
int nvml_read(struct nvml *nvml, const struct machine *earlier, struct reading_options options,
              struct reading **reading, struct gpulease_error *error);
void nvml_stop(struct nvml *nvml);
