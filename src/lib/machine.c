/* The public calls that describe the machine. */
#include "lease/devices.h"
#include "lease/status.h"

int gpulease_devices(struct gpulease_device **devices, struct gpulease_error *error)
{
    auto_device_table struct device_table table;
    int result = device_table_read(&table, error);
    if (result != 0)
        return result;
    *devices = calloc((size_t)table.machine.count + 1, sizeof **devices);
    if (!*devices)
        return fail_memory(error);
    for (int g = 0; g < table.machine.count; g++) {
        const struct gpu *gpu = &table.machine.gpus[g];
        struct gpulease_device *device = &(*devices)[g];
        *device = (struct gpulease_device){.index = gpu->index,
                                           .mig_index = gpu->mig_index,
                                           .ordinal = order_find(&table.view.order, g),
                                           .minor = gpu->minor,
                                           .numa_node = gpu->numa_node,
                                           .total_bytes = gpu->total_bytes};
        text_copy(device->uuid, sizeof device->uuid, gpu->uuid);
        text_copy(device->name, sizeof device->name, gpu->name);
        text_copy(device->pci, sizeof device->pci, gpu->pci);
    }
    return table.machine.count;
}

int gpulease_find_ordinal(const char *gpu, struct gpulease_error *error)
{
    auto_device_table struct device_table table;
    gpuset named;
    int result = device_table_read(&table, error);
    if (result == 0)
        result = machine_select(&table.machine, "gpu", gpu, false, &named, error);
    if (result != 0)
        return result;
    gpuset visible = named & table.view.gpus;
    if (!visible)
        return fail(error, GPULEASE_IMPOSSIBLE,
                    "CUDA does not show GPU '%.64s' to this process; see CUDA_VISIBLE_DEVICES",
                    gpu);
    if (gpuset_count(visible) > 1)
        return fail(error, GPULEASE_INVALID, "'%.64s' names several GPUs; name one", gpu);
    return order_find(&table.view.order, gpuset_first(visible));
}

static int describe_as_text(int (*describe)(json_t **, struct gpulease_error *), char **text,
                            struct gpulease_error *error)
{
    auto_json json_t *object = NULL;
    int result = describe(&object, error);
    if (result < 0)
        return result;
    *text = json_dumps(object, JSON_COMPACT);
    return *text ? 0 : fail_memory(error);
}

int gpulease_status_json(char **json, struct gpulease_error *error)
{
    return describe_as_text(status_describe, json, error);
}

int gpulease_devices_json(char **json, struct gpulease_error *error)
{
    return describe_as_text(devices_describe, json, error);
}
