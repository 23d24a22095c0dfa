/* Sizes, durations, ids and text. Case and surrounding space never change a meaning, and what
 * gpulease prints it can read again. The start of an id finds only a job that it is the start of.
 */
#include "base/units.h"
#include "detach/id_lookup.h"
#include "detach/store.h"
#include "fuzz.h"

#include <ctype.h>
#include <pthread.h>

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

static const char *const stored_ids[] = {"abcdefgh", "abcd0000", "00000001", "zzzzzzzz"};

/* In the current folder. Looking a job up reads only the names of the files. */
static void make_store(void)
{
    auto_store struct store store = STORE_CLOSED;
    auto_free char *folder = getcwd(NULL, 0);
    REQUIRE(setenv("XDG_STATE_HOME", folder, true) == 0 && store_open(&store, true, NULL) == 0);
    for (int i = 0; i < LENGTH(stored_ids); i++)
        REQUIRE(close(openat(store.finished, stored_ids[i], O_CREAT | O_CLOEXEC, 0600)) == 0);
}

static void check_id_start(char *text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_store);
    struct gpulease_error error;
    uint64_t id, match = 0;
    bool is_found = succeeded(id_lookup(text, IDS_STORED, &id, &error), &error);
    const char *start = text_trim(text);
    int matches = 0;
    for (int i = 0; i < LENGTH(stored_ids) && *start; i++) {
        if (strncasecmp(stored_ids[i], start, strlen(start)) == 0) {
            match = id_parse(stored_ids[i]);
            matches++;
        }
    }
    REQUIRE(is_found == (matches == 1) && (!is_found || id == match));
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
    if (!id)
        check_id_start(text);
    return 0;
}
