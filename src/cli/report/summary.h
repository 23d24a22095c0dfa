/* The history summed up as JSON. docs/monitoring.md describes it. */
#pragma once

#include "base/json.h"

#define CHART_STEPS 60

/* `status` adds the leases that still run, and the GPUs' numbers; it may be NULL. */
int report_describe(int64_t period_ms, const json_t *status, json_t **report,
                    struct gpulease_error *error);
