/* The status in Prometheus's text format. */
#pragma once

#include "base/json.h"

void status_print_metrics(const json_t *status);
