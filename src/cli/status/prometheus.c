#include "cli/status/prometheus.h"

#include "cli/view/fields.h"

/* A gauge that is a field of each GPU or lease. */
struct gauge {
    const char *name, *key;
    double scale;
    const char *help;
};

static const struct gauge gpu_gauges[] = {
    {"gpu_memory_total_bytes", "total_bytes", 1, "Memory that the GPU has."},
    {"gpu_memory_used_bytes", "used_bytes", 1, "Memory in use, by anyone."},
    {"gpu_memory_promised_bytes", "promised_bytes", 1, "Memory promised to shares."},
    {"gpu_utilization_ratio", "utilization", 0.01, "The part of the time that a kernel ran."},
    {0},
};

static const struct gauge lease_gauges[] = {
    {"lease_start_time_seconds", "started_ms", 0.001, "When the lease began, since 1970."},
    {"lease_memory_used_bytes", "used_bytes", 1, "The most that it uses on one GPU."},
    {"lease_memory_peak_bytes", "peak_bytes", 1, "The most that it has ever used on one GPU."},
    {"lease_limited", "limited", 1, "1 if its --vram is enforced."},
    {"lease_memory_promised_bytes", "vram_bytes", 1, "Its --vram."},
    {"lease_overrun", "overrun", 1, "1 if it uses more than its --vram."},
    {"lease_idle", "idle", 1, "1 if it does nothing on its GPUs."},
    {"lease_idle_seconds", "idle_ms", 0.001, "The time since its last CUDA call."},
    {"lease_parked", "parked", 1, "1 if it is parked, and so holds no GPU."},
    {"lease_parked_seconds", "parked_ms", 0.001, "For how long it has been parked in all."},
    {"lease_strays", "strays", 1, "Its processes on GPUs that are not its own."},
    {0},
};

static const char *const states[] = {"free",    "leased",   "shared",     "busy", "resting",
                                     "drained", "excluded", "prohibited", "error"};

static void declare(const char *name, const char *help)
{
    printf("# HELP gpulease_%s %s\n# TYPE gpulease_%s gauge\n", name, help, name);
}

/* Cleaned text has no line ends to escape. */
static void print_label(char before, const char *name, const char *text)
{
    printf("%c%s=\"", before, name);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            putchar('\\');
        putchar(*text);
    }
    putchar('"');
}

static void begin_gpu_sample(const char *name, const json_t *gpu)
{
    printf("gpulease_%s", name);
    print_label('{', "gpu", gpu_number_of(gpu).text);
    print_label(',', "uuid", field_text(gpu, "uuid"));
}

static void begin_lease_sample(const char *name, const json_t *lease)
{
    printf("gpulease_%s", name);
    print_label('{', "id", field_text(lease, "id"));
    print_label(',', "user", field_text(lease, "user"));
    print_label(',', "label", field_text(lease, "label"));
}

static void end_sample(double value)
{
    printf("} %.15g\n", value);
}

/* What is unknown has no sample. */
static void print_gauges(const struct gauge *gauge, const json_t *entries,
                         void (*begin_sample)(const char *name, const json_t *entry))
{
    for (; gauge->name; gauge++) {
        declare(gauge->name, gauge->help);
        for_each_element(entry, entries) {
            const json_t *value = json_object_get(entry, gauge->key);
            if (json_is_null(value))
                continue;
            begin_sample(gauge->name, entry);
            end_sample(json_is_true(value) ? 1 : json_number_value(value) * gauge->scale);
        }
    }
}

static void print_states(const json_t *gpus)
{
    declare("gpu_state", "1 for the state that the GPU is in, else 0.");
    for_each_element(gpu, gpus) {
        for (int i = 0; i < LENGTH(states); i++) {
            begin_gpu_sample("gpu_state", gpu);
            print_label(',', "state", states[i]);
            end_sample(field_is(gpu, "state", states[i]));
        }
    }
}

static void print_holdings(const json_t *leases)
{
    declare("lease_gpu", "1 for each GPU of a lease.");
    for_each_element(lease, leases) {
        for_each_element(uuid, json_object_get(lease, "gpus")) {
            begin_lease_sample("lease_gpu", lease);
            print_label(',', "uuid", json_is_string(uuid) ? json_string_value(uuid) : "");
            end_sample(1);
        }
    }
}

static void print_queue(const json_t *queue, int64_t now_ms)
{
    auto_json json_t *users = json_object();
    int64_t longest_ms = 0;
    for_each_element(waiter, queue) {
        count_in(users, field_text(waiter, "user"), 1);
        longest_ms = MAX(longest_ms, now_ms - field_number(waiter, "queued_ms"));
    }
    declare("waiters", "Requests in the queue.");
    printf("gpulease_waiters %zu\n", json_array_size(queue));
    declare("longest_wait_seconds", "How long the oldest of them has waited.");
    printf("gpulease_longest_wait_seconds %.3f\n", (double)longest_ms / 1000);
    declare("user_waiters", "One user's requests in the queue.");
    const char *user;
    json_t *count;
    json_object_foreach(users, user, count) {
        fputs("gpulease_user_waiters", stdout);
        print_label('{', "user", user);
        end_sample(json_number_value(count));
    }
}

void status_print_metrics(const json_t *status)
{
    const json_t *gpus = json_object_get(status, "gpus");
    const json_t *leases = json_object_get(status, "leases");
    print_states(gpus);
    print_gauges(gpu_gauges, gpus, begin_gpu_sample);
    print_holdings(leases);
    print_gauges(lease_gauges, leases, begin_lease_sample);
    print_queue(json_object_get(status, "queue"), field_number(status, "now_ms"));
}
