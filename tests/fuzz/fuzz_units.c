/* Sizes, durations, ids and text. Case and surrounding space never change a meaning, and what
 * gpulease prints it can read again. */
#include "base/units.h"
#include "fuzz.h"

#include <ctype.h>

static int64_t size_of(const char *text)
{
    struct gpulease_error error;
    int64_t bytes;
    if (!succeeded(parse_size("size", text, &bytes, &error), &error))
        return UNKNOWN;
    REQUIRE(bytes >= 0 && bytes <= MIB * GIB);
    return bytes;
}

static int64_t duration_of(const char *text)
{
    struct gpulease_error error;
    int64_t ns;
    if (!succeeded(parse_duration("duration", text, SECOND, &ns, &error), &error))
        return UNKNOWN;
    REQUIRE(ns >= 0 && ns <= 3650 * DAY);
    return ns;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_free char *text = text_of(data, size), *loud = NULL;
    REQUIRE(asprintf(&loud, " %s\r\n", text) > 0);
    for (char *c = loud; *c; c++)
        *c = (char)toupper((unsigned char)*c);

    int64_t bytes = size_of(text), ns = duration_of(text);
    uint64_t id = id_parse(text);
    REQUIRE(size_of(loud) == bytes && duration_of(loud) == ns && id_parse(loud) == id);
    REQUIRE(bytes == UNKNOWN || llabs(size_of(size_text(bytes).text) - bytes) <= MIB + bytes / 19);
    int64_t reread_ns = ns == UNKNOWN ? ns : duration_of(duration_text(ns).text);
    REQUIRE(reread_ns <= ns && ns - reread_ns <= MILLISECOND + llabs(ns) / 2);
    REQUIRE(id <= ID_MASK && id_parse(id_text(id).text) == id);

    char cleaned[32];
    text_clean(cleaned, 1 + size % sizeof cleaned, text);
    REQUIRE(is_clean(cleaned));
    for (const char *c = cleaned; *c; c++)
        REQUIRE(!iscntrl((unsigned char)*c));
    return 0;
}
