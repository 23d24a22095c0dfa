/* Who owns the memory on a GPU, even where the driver does not say, as in a container. */
#pragma once

#include "lease/snapshot.h"

/* `entry_bytes` is scratch space, with a place for each held entry. */
void usage_measure(struct snapshot *snapshot, int g, int64_t *entry_bytes, struct gpu_usage *usage);

/* How much memory with no owner leaves a GPU free. */
int64_t usage_allowance_bytes(const struct settings *settings, const struct gpu *gpu);
