/* A line of history that is taken as good is sane, and says to us what it says to jansson. */
#include "fuzz.h"
#include "state/history_line.h"
#include "state/json_lines.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct history_line line;
    /* What comes before the first line break is the line before, whose object is reused. */
    const char *text = (const char *)data, *stop = memchr(text, '\n', size);
    auto_json json_t *last = json_loadb(text, stop ? (size_t)(stop - text) : size, 0, NULL);
    size -= stop ? (size_t)(stop + 1 - text) : 0;
    text = stop ? stop + 1 : text;
    auto_json json_t *reused = json_deep_copy(last), *object = json_loadb(text, size, 0, NULL);
    json_lines_parse(&reused, text, size);
    REQUIRE(object ? json_equal(object, reused) : !reused);

    if (history_parse_line(text, size, &last, &line) != LINE_GOOD)
        return 0;
    REQUIRE(line.id && line.gpu_count >= 1 && line.gpu_count <= MAX_GPUS && is_clean(line.label));
    REQUIRE(line.queued_ms >= 0 && line.queued_ms <= line.started_ms);
    REQUIRE(line.outcome == OUTCOME_LOST ? line.ended_ms == UNKNOWN
                                         : line.ended_ms >= line.started_ms);
    for (int i = 0; i < line.gpu_count; i++)
        REQUIRE(is_clean(line.gpus[i]));
    return 0;
}
