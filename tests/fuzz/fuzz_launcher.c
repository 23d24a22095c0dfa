/* The input is an environment, a variable a line. A place in a job is consistent or refused. */
#include "fuzz.h"
#include "rank/launcher.h"

static char *names[32], *values[32];
static int count;

static char *get(const char *name)
{
    for (int i = 0; i < count; i++)
        if (strcmp(names[i], name) == 0)
            return values[i];
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_free char *text = text_of(data, size);
    char *rest = text;
    for (count = 0; count < LENGTH(names) && rest; count++) {
        char *line = strsep(&rest, "\n");
        names[count] = strsep(&line, "=");
        values[count] = line ? strdup(line) : NULL;
    }
    struct launcher place;
    struct gpulease_error error;
    if (succeeded(launcher_read(get, &place, &error), &error)) {
        REQUIRE(place.local_rank >= 0);
        REQUIRE(place.local_size == UNKNOWN || place.local_rank < place.local_size);
        REQUIRE(place.size == UNKNOWN ? place.rank == UNKNOWN
                                      : place.rank >= 0 && place.rank < place.size);
        REQUIRE(place.name ? get(place.rank_variable) != NULL : place.size == 1);
    }
    while (count)
        free(values[--count]);
    return 0;
}
