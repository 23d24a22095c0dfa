/* One waiter or lease as JSON, at a cost that does not grow with the others. docs/monitoring.md has
 * the fields. */
#pragma once

#include "base/json.h"
#include "lease/control.h"
#include "lease/node.h"

/* Adds its fields to the object. */
void describe_record(json_t *object, struct node *node, const struct control *control);

/* Adds "request", with each option as it would be typed, and the same in numbers. */
void describe_options(json_t *object, const struct gpulease_request *request);
