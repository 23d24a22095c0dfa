#include "lease/devices.h"
#include "cli/command.h"
#include "cli/view/fields.h"
#include "cli/view/table.h"
#include "job/say.h"

static void draw_numbers(const struct screen *screen, const json_t *gpus)
{
    struct table table = {{{"GPU"},
                           {"CUDA", COLUMN_RIGHT},
                           {"MINOR", COLUMN_RIGHT},
                           {"PCI"},
                           {"NUMA", COLUMN_RIGHT},
                           {"UUID", COLUMN_ELASTIC},
                           {"", COLUMN_NOTE}}};
    for_each_element(gpu, gpus) {
        int error = (int)field_number(gpu, "error");
        table_text(&table, BOLD, gpu_number_of(gpu).text);
        table_text(&table, PLAIN, field_number_text(gpu, "ordinal").text);
        table_text(&table, PLAIN, field_number_text(gpu, "minor").text);
        table_text(&table, PLAIN, field_text(gpu, "pci"));
        table_text(&table, PLAIN, field_number_text(gpu, "numa_node").text);
        table_text(&table, PLAIN, field_text(gpu, "uuid"));
        if (*field_text(gpu, "fault") || error == UNKNOWN)
            table_text(&table, RED, field_text(gpu, "fault"));
        else
            table_add(&table, RED, "the driver gives error %d", error);
    }
    table_finish(&table, screen, "");
}

/* "NV2 to 3-4; SYS to 5-7", best first. A matrix would not fit the screen for sixteen GPUs. */
static void add_links(struct table *table, const struct machine *machine, const json_t *gpu)
{
    const json_t *links = json_object_get(gpu, "links");
    char text[1024] = "";
    for (int link = LINK_BOARD + MAX_GPUS; link > LINK_UNKNOWN; link--) {
        struct word name = link_text(link);
        gpuset others = 0;
        for (int g = 0; g < machine->count; g++) {
            const char *found = json_string_value(json_array_get(links, (size_t)g));
            others |= found && strcmp(found, name.text) == 0 ? gpuset_of(g) : 0;
        }
        if (others)
            text_append(text, sizeof text, "%s%s to %s", *text ? "; " : "", name.text,
                        gpuset_text(machine, others).text);
    }
    if (!*text)
        return;
    table_text(table, BOLD, gpu_number_of(gpu).text);
    table_text(table, PLAIN, text);
}

static void draw_links(const struct screen *screen, const json_t *gpus)
{
    struct gpu storage[MAX_GPUS];
    struct machine machine = machine_of(gpus, storage);
    struct table table = {{{"GPU"}, {"LINKS", COLUMN_NOTE}}};
    for_each_element(gpu, gpus)
        add_links(&table, &machine, gpu);
    table_finish(&table, screen, "\n");
}

static void draw_hardware(const struct screen *screen, const json_t *gpus)
{
    struct table table = {{{"GPU"},
                           {"MODEL", COLUMN_ELASTIC},
                           {"MEMORY", COLUMN_RIGHT},
                           {"CC", COLUMN_RIGHT},
                           {"CPUS", COLUMN_ELASTIC}}};
    for_each_element(gpu, gpus) {
        table_text(&table, BOLD, gpu_number_of(gpu).text);
        table_text(&table, PLAIN, gpu_model_of(gpu));
        table_text(&table, PLAIN, field_size_text(gpu, "total_bytes").text);
        table_text(&table, PLAIN, field_text(gpu, "compute_capability"));
        table_text(&table, PLAIN, field_text(gpu, "cpus"));
    }
    table_finish(&table, screen, "\n");
}

static int run(struct invocation *invocation)
{
    struct gpulease_error error;
    auto_json json_t *devices = NULL;
    if (devices_describe(&devices, &error) < 0)
        return complain_of(&error);
    if (option(invocation, "json")) {
        print_json(devices);
        return 0;
    }
    struct screen screen = screen_of_stdout();
    const json_t *gpus = json_object_get(devices, "gpus");
    if (!json_array_size(gpus))
        say("the driver shows no GPU; see `gpulease doctor`");
    if (*field_text(devices, "warning"))
        say("CUDA_VISIBLE_DEVICES: %s", field_text(devices, "warning"));
    draw_numbers(&screen, gpus);
    draw_hardware(&screen, gpus);
    draw_links(&screen, gpus);
    return 0;
}

const struct command devices_command = {
    .name = "devices",
    .operands = "",
    .summary = "show each GPU's index, CUDA ordinal, minor, PCI address, UUID and links",
    .options = (const struct command_option[]){{"json", 0, NULL, "print JSON"}, {0}},
    .run = run,
};
