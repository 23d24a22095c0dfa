#include "policy/confine.h"

#include "policy/visible.h"

#include <strings.h>

struct entries {
    int count;
    struct word items[MAX_GPUS];
};

static void split(const char *list, struct entries *entries)
{
    for (entries->count = 0; *list && entries->count < MAX_GPUS; list += *list == ',') {
        list += visible_is_pending(list) ? strlen(VISIBLE_PENDING) : strspn(list, " ");
        int length = (int)strcspn(list, ",");
        entries->items[entries->count++] = word_of("%.*s", length, list);
        list += length;
    }
}

/* As CUDA reads it. Returns -1 if it is no number. */
static long number_of(const char *entry)
{
    char *end;
    long number = strtol(entry, &end, 10);
    return end == entry ? -1 : number;
}

static bool is_uuid(const char *entry)
{
    return text_starts_with(entry, "GPU-") || text_starts_with(entry, "MIG-");
}

/* The place in the lease of the GPU that an entry names, or -1. */
static int find_own(const char *entry, const struct entries *uuids, const struct entries *numbers,
                    bool counts_within)
{
    long number = number_of(entry);
    for (int i = 0; i < uuids->count; i++) {
        long own_number = counts_within        ? i
                          : i < numbers->count ? number_of(numbers->items[i].text)
                                               : -1;
        if (is_uuid(entry)
                ? entry[4] && strncasecmp(uuids->items[i].text, entry, strlen(entry)) == 0
                : number == own_number)
            return i;
    }
    return -1;
}

/* Workers that are given 0, 1, 2 and so on should not all land on the first GPU. */
static int find_spare(const char *entry, gpuset taken, int count)
{
    for (int step = 0; step < count; step++) {
        int place = (int)((MAX(number_of(entry), 0) % count + step) % count);
        if (!gpuset_has(taken, place))
            return place;
    }
    return -1;
}

void confine(const char *value, struct lease_gpus lease, bool counts_within,
             struct confinement *result)
{
    struct entries asked, uuids, numbers;
    split(value ? value : lease.uuids, &asked);
    split(lease.uuids, &uuids);
    split(lease.numbers, &numbers);
    /* CUDA stops reading at an entry that is neither a number nor a UUID. */
    int count = 0, places[MAX_GPUS];
    gpuset taken = 0;
    for (const char *entry; count < asked.count && (entry = asked.items[count].text,
                                                   is_uuid(entry) || number_of(entry) >= 0);
         count++) {
        int place = find_own(entry, &uuids, &numbers, counts_within);
        places[count] = place >= 0 && !gpuset_has(taken, place) ? place : -1;
        taken |= place < 0 ? 0 : gpuset_of(place);
    }

    *result = (struct confinement){.is_redirected = !value};
    for (int i = 0; i < count; i++) {
        result->is_redirected |= places[i] < 0;
        int place = places[i] < 0 ? find_spare(asked.items[i].text, taken, uuids.count) : places[i];
        if (place < 0)
            continue;
        taken |= gpuset_of(place);
        const char *comma = *result->uuids ? "," : "";
        text_append(result->uuids, sizeof result->uuids, "%s%s", comma, uuids.items[place].text);
        text_append(result->numbers, sizeof result->numbers, "%s%s", comma,
                    (place < numbers.count ? &numbers : &uuids)->items[place].text);
    }
}
