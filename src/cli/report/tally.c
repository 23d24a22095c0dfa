#include "cli/report/tally.h"

#include "base/hash.h"

void sums_add(struct sums *sums, const struct sums *more)
{
    if (!sums->leases)
        *sums = NO_SUMS;
    sums->leases += more->leases;
    sums->failures += more->failures;
    sums->overruns += more->overruns;
    sums->whole_ms += more->whole_ms;
    sums->share_ms += more->share_ms;
    sums->parked_ms += more->parked_ms;
    sums->wait_ms += more->wait_ms;
    sums->longest_wait_ms = MAX(sums->longest_wait_ms, more->longest_wait_ms);
    sums->peak_bytes = MAX(sums->peak_bytes, more->peak_bytes);
    sums->vram_bytes = MAX(sums->vram_bytes, more->vram_bytes);
}

static uint16_t *find_slot(struct tally *tally, const char *name)
{
    /* Seeded by an address, which varies, so that nobody can plan names that collide. */
    for (uint64_t at = hash_text((uintptr_t)tally, name);; at++) {
        uint16_t *slot = &tally->slots[at % LENGTH(tally->slots)];
        if (!*slot || strcmp(tally->rows[*slot - 1].name, name) == 0)
            return slot;
    }
}

static void index_rows(struct tally *tally)
{
    memset(tally->slots, 0, sizeof tally->slots);
    for (int i = 0; i < tally->count; i++)
        *find_slot(tally, tally->rows[i].name) = (uint16_t)(i + 1);
}

static int compare_rows(const void *a, const void *b)
{
    const struct tally_row *left = a, *right = b;
    double left_ms = left->sums.whole_ms + left->sums.share_ms;
    double right_ms = right->sums.whole_ms + right->sums.share_ms;
    return left_ms != right_ms ? COMPARE(right_ms, left_ms) : strcmp(left->name, right->name);
}

void tally_sort(struct tally *tally)
{
    qsort(tally->rows, (size_t)tally->count, sizeof *tally->rows, compare_rows);
    index_rows(tally);
}

static void fold(struct tally *tally)
{
    qsort(tally->rows, (size_t)tally->count, sizeof *tally->rows, compare_rows);
    while (tally->count > TALLY_NAMES / 2)
        sums_add(&tally->rest, &tally->rows[--tally->count].sums);
    index_rows(tally);
}

void tally_add(struct tally *tally, const char *name, const struct sums *sums)
{
    uint16_t *slot = find_slot(tally, name);
    if (!*slot && tally->count == TALLY_NAMES) {
        fold(tally);
        slot = find_slot(tally, name);
    }
    if (!*slot) {
        struct tally_row *row = &tally->rows[tally->count++];
        text_copy(row->name, sizeof row->name, name);
        row->sums = NO_SUMS;
        *slot = (uint16_t)tally->count;
    }
    sums_add(&tally->rows[*slot - 1].sums, sums);
}
