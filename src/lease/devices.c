#include "lease/devices.h"

#include "driver/probe.h"

void device_table_free(struct device_table *table)
{
    free(table->reading);
}

int device_table_read(struct device_table *table, struct gpulease_error *error)
{
    struct settings settings;
    table->reading = NULL;
    int result = settings_load(&settings, error);
    if (result == 0)
        result =
            probe_read(NULL, (struct reading_options){.timeout_ns = settings.driver_timeout_ns},
                       &table->reading, error);
    if (result != 0)
        return result;
    table->machine = reading_machine(table->reading);
    return view_resolve(&table->machine, &settings, true, &table->view, error);
}

static json_t *describe_cpus(const struct gpu *gpu)
{
    char list[1024] = "";
    for (int cpu = 0, first = -1; cpu <= MAX_CPUS; cpu++) {
        bool is_near = cpu < MAX_CPUS && gpu->cpus[cpu / 64] >> cpu % 64 & 1;
        if (is_near && first < 0)
            first = cpu;
        if (is_near || first < 0)
            continue;
        text_append(list, sizeof list, "%s%d", *list ? "," : "", first);
        if (cpu - 1 > first)
            text_append(list, sizeof list, "-%d", cpu - 1);
        first = -1;
    }
    return json_text(list);
}

static json_t *describe_device(const struct device_table *table, int g)
{
    const struct gpu *gpu = &table->machine.gpus[g];
    json_t *device = json_object(), *links = json_array();
    for (int other = 0; other < table->machine.count; other++)
        json_array_append_new(
            links, gpu->links[other] ? json_text(link_text(gpu->links[other]).text) : json_null());
    struct word capability = word_of("%d.%d", gpu->capability / 100, gpu->capability % 100);
    json_put(device, "index", json_integer(gpu->index));
    json_put(device, "mig_index", json_known(gpu->mig_index));
    json_put(device, "ordinal", json_known(order_find(&table->view.order, g)));
    json_put(device, "minor", json_known(gpu->minor));
    json_put(device, "pci", json_text(gpu->pci));
    json_put(device, "uuid", json_text(gpu->uuid));
    json_put(device, "name", json_text(gpu->name));
    json_put(device, "total_bytes", json_known(gpu->total_bytes));
    json_put(device, "compute_capability",
             json_text(gpu->capability == UNKNOWN ? "" : capability.text));
    json_put(device, "numa_node", json_known(gpu->numa_node));
    json_put(device, "cpus", describe_cpus(gpu));
    json_put(device, "error", json_known(gpu->error ? gpu->error : UNKNOWN));
    json_put(device, "fault", json_text(gpu->fault ? gpu_fault_text(gpu) : ""));
    json_put(device, "links", links);
    return device;
}

int devices_describe(json_t **devices, struct gpulease_error *error)
{
    auto_device_table struct device_table table;
    int result = device_table_read(&table, error);
    if (result != 0)
        return result;
    json_t *gpus = json_array();
    for (int g = 0; g < table.machine.count; g++)
        json_array_append_new(gpus, describe_device(&table, g));
    *devices = json_object();
    json_put(*devices, "driver", json_text(table.reading->driver_version));
    json_put(*devices, "warning", json_text(table.view.flaw));
    json_put(*devices, "gpus", gpus);
    return *devices ? 0 : fail_memory(error);
}
