/* Sums by name, in bounded memory however many names there are. */
#pragma once

#include "policy/request.h"

#define TALLY_NAMES 8192

struct sums {
    int64_t leases, failures, overruns;
    double whole_ms, share_ms, parked_ms; /* time on GPUs, summed over them */
    double wait_ms;
    int64_t longest_wait_ms;
    int64_t peak_bytes, vram_bytes; /* the largest; may be UNKNOWN */
};

#define NO_SUMS ((struct sums){.peak_bytes = UNKNOWN, .vram_bytes = UNKNOWN})

void sums_add(struct sums *sums, const struct sums *more);

struct tally_row {
    char name[LABEL_SIZE];
    struct sums sums;
};

/* When it is full, the half with the least time is folded into `rest`. A name that comes again
 * after that starts afresh, so totals stay exact while its own row falls short. */
struct tally {
    int count;
    struct sums rest;
    uint16_t slots[2 * TALLY_NAMES]; /* by hash: a row's place plus one, or 0 */
    struct tally_row rows[TALLY_NAMES];
};

/* A tally of zero bytes is empty. */
void tally_add(struct tally *tally, const char *name, const struct sums *sums);

/* Puts the rows in order, most time first. */
void tally_sort(struct tally *tally);
