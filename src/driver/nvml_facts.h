/* What never changes: what each GPU is, and how it is joined to the others. */
#pragma once

#include "driver/nvml_api.h"

void nvml_read_facts(struct draft *draft);
