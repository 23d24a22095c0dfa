/* The table of GPUs and their several numbers. It needs no state folder. */
#pragma once

#include "base/json.h"
#include "lease/pool.h"

struct device_table {
    struct reading *reading;
    struct machine machine;
    struct view view;
};

#define auto_device_table __attribute__((cleanup(device_table_free)))

/* Free it whatever the result. */
int device_table_read(struct device_table *table, struct gpulease_error *error);
void device_table_free(struct device_table *table);

/* The caller drops the reference. docs/monitoring.md describes the object. */
int devices_describe(json_t **devices, struct gpulease_error *error);
