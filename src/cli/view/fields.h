/* The fields of the JSON, as the tables show them. */
#pragma once

#include "base/json.h"
#include "policy/gpu.h"

/* These give "-" for null. */
struct word field_number_text(const json_t *object, const char *key);
struct word field_size_text(const json_t *object, const char *key);

/* A duration in whole seconds, or "-" if it is UNKNOWN. */
struct word span_text(int64_t span_ms);

/* The first element of the array with this text under the key, or NULL. */
json_t *find_element(const json_t *array, const char *key, const char *text);

/* Adds to a count in an object of counts. */
void count_in(json_t *counts, const char *key, int64_t amount);

/* For an element of "gpus". */
struct word gpu_number_of(const json_t *gpu);
const char *gpu_model_of(const json_t *gpu); /* without the vendor's name */

/* The numbers and UUIDs of "gpus", for the functions of policy/gpu.h. */
struct machine machine_of(const json_t *gpus, struct gpu storage[MAX_GPUS]);

/* Prints it on one line. */
void print_json(const json_t *value);

/* As "2027-01-02 09:30", in local time. */
struct word date_text(int64_t epoch_ms);

static inline double field_real(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}
