/* Which GPUs a request may have, and the messages for those that can never be met. */
#pragma once

#include "lease/node.h"
#include "lease/snapshot.h"
#include "policy/visible.h"

/* Where `auto` and --late save CUDA_VISIBLE_DEVICES while it holds VISIBLE_PENDING. */
#define POOL_VARIABLE "GPULEASE_POOL"

/* What CUDA shows this process, or will. */
struct view {
    const char *value; /* CUDA_VISIBLE_DEVICES as the user set it; NULL if unset */
    gpuset gpus;
    struct order order; /* only if asked for */
    char flaw[160];     /* what CUDA ignores or rejects in the value */
};

int view_resolve(const struct machine *machine, const struct settings *settings, bool with_order,
                 struct view *view, struct gpulease_error *error);

/* Resolves the view, and narrows it to what the request and the settings allow. Of the node, only
 * the settings and the reading are used. */
int pool_find(const struct gpulease_request *request, const struct node *node, bool with_order,
              struct view *view, gpuset *pool, struct gpulease_error *error);

/* Fails if the waiter would not fit even with the snapshot's scope to itself. */
int pool_check(const struct snapshot *snapshot, const struct waiter *waiter,
               struct gpulease_error *error);

/* Fails if the request is for longer than the settings allow. */
int pool_check_time(const struct gpulease_request *request, const struct settings *settings,
                    struct gpulease_error *error);

/* Fails unless the lease that the snapshot has entered is live, and the caller's. */
int pool_check_parent(const struct snapshot *snapshot, uint64_t parent,
                      struct gpulease_error *error);
