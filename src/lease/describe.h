/* One waiter or lease as JSON, at a cost that does not grow with the others. docs/monitoring.md has
 * the fields. */
#pragma once

#include "base/json.h"
#include "lease/control.h"
#include "lease/node.h"
#include "state/usage_table.h"

/* 0 stands for none. */
static inline json_t *json_bytes(int64_t bytes)
{
    return json_known(bytes ? bytes : UNKNOWN);
}

/* The job that an entry of the status stands for. A helper that queues so that a lease can resume
 * or grow has an id of its own, which means nothing to users. */
const char *describe_job_of(const json_t *entry);

/* Adds its fields to the object. */
void describe_record(json_t *object, struct node *node, const struct control *control);

/* Adds "request", with each option as it would be typed, and the same in numbers. */
void describe_options(json_t *object, const struct gpulease_request *request);

/* Adds what a lease's usage table says of parking. That sets "state" unless the job is running, and
 * "ends_ms". `uuid` is of its first GPU. */
void describe_parking(json_t *object, const struct record_head *head, const char *uuid,
                      const struct usage_summary *usage, bool has_unseen_process);
