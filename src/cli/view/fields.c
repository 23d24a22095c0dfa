#include "cli/view/fields.h"

#include <inttypes.h>

struct word field_number_text(const json_t *object, const char *key)
{
    int64_t number = field_number(object, key);
    return number == UNKNOWN ? word_of("-") : word_of("%" PRId64, number);
}

struct word field_size_text(const json_t *object, const char *key)
{
    int64_t bytes = field_number(object, key);
    return bytes == UNKNOWN ? word_of("-") : size_text(bytes);
}

struct word span_text(int64_t span_ms)
{
    if (span_ms == UNKNOWN)
        return word_of("-");
    return duration_text(MIN(MAX(span_ms / 1000, 0), NEVER / SECOND) * SECOND);
}

json_t *find_element(const json_t *array, const char *key, const char *text)
{
    for_each_element(element, array)
        if (field_is(element, key, text))
            return element;
    return NULL;
}

void count_in(json_t *counts, const char *key, int64_t amount)
{
    json_put(counts, key, json_integer(json_integer_value(json_object_get(counts, key)) + amount));
}

static void identify(struct gpu *gpu, const json_t *object)
{
    gpu_init(gpu);
    gpu->index = (int32_t)field_number(object, "index");
    gpu->mig_index = (int32_t)field_number(object, "mig_index");
    text_copy(gpu->uuid, sizeof gpu->uuid, field_text(object, "uuid"));
}

struct word gpu_number_of(const json_t *gpu)
{
    struct gpu identity;
    identify(&identity, gpu);
    return gpu_number(&identity);
}

const char *gpu_model_of(const json_t *gpu)
{
    const char *name = field_text(gpu, "name");
    static const char *const brands[] = {"NVIDIA ", "GeForce ", "Tesla "};
    for (int i = 0; i < LENGTH(brands); i++)
        name += text_starts_with(name, brands[i]) ? strlen(brands[i]) : 0;
    return name;
}

struct machine machine_of(const json_t *gpus, struct gpu storage[MAX_GPUS])
{
    struct machine machine = {.gpus = storage};
    for_each_element(gpu, gpus)
        identify(&storage[machine.count++], gpu);
    return machine;
}

void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT | JSON_REAL_PRECISION(10));
    putchar('\n');
}

struct word date_text(int64_t epoch_ms)
{
    struct word word = {""};
    struct tm parts;
    if (localtime_r(&(time_t){epoch_ms / 1000}, &parts))
        strftime(word.text, sizeof word.text, "%F %R", &parts);
    return word;
}
