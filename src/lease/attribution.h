/* Whose each process on a GPU is, and what that means for one scope. */
#pragma once

#include "lease/snapshot.h"

/* Fills in the snapshot's attributions. */
int attribute_uses(struct snapshot *snapshot, struct gpulease_error *error);

/* Makes `world` that of the leases nested in `parent`, or the machine's if that is not live. */
int snapshot_enter(struct snapshot *snapshot, uint64_t parent, struct gpulease_error *error);

/* The place of the lease that competes in the scope and is, or encloses, this one; or -1. */
int snapshot_competitor(const struct snapshot *snapshot, int lease);

/* The most memory that the scope can promise on a GPU. */
int64_t snapshot_capacity(const struct snapshot *snapshot, int g);
