/* A line of history that is taken as good is sane, and says to us what it says to jansson. */
#include "base/json.h"
#include "fuzz.h"
#include "state/history_line.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct history_line line;
    if (history_parse_line((const char *)data, size, &line) != LINE_GOOD)
        return 0;
    REQUIRE(line.id && line.gpu_count >= 1 && line.gpu_count <= MAX_GPUS && is_clean(line.label));
    REQUIRE(line.queued_ms >= 0 && line.queued_ms <= line.started_ms);
    REQUIRE(line.outcome == OUTCOME_LOST ? line.ended_ms == UNKNOWN
                                         : line.ended_ms >= line.started_ms);
    for (int i = 0; i < line.gpu_count; i++)
        REQUIRE(is_clean(line.gpus[i]));

    /* jansson decodes escapes in keys, and we do not. */
    auto_json json_t *object = json_loadb((const char *)data, size, 0, NULL);
    if (!object || memchr(data, '\\', size))
        return 0;
    REQUIRE(json_integer_value(json_object_get(object, "uid")) == line.uid);
    REQUIRE(json_integer_value(json_object_get(object, "started_ms")) == line.started_ms);
    REQUIRE(json_array_size(json_object_get(object, "gpus")) == (size_t)line.gpu_count);
    return 0;
}
