/* CUDA_VISIBLE_DEVICES, read as the driver reads it. */
#pragma once

#include "policy/gpu.h"

/* Until a late job has its lease, its variable is 0,1,... with this no-break space before each
 * number. CUDA takes that for no number, and so shows no GPU if the hook fails to load. Python
 * takes it for white space, so programs that read the variable themselves find as many GPUs as they
 * will get. */
#define VISIBLE_PENDING "\xc2\xa0"

static inline bool visible_is_pending(const char *value)
{
    return value && text_starts_with(value, VISIBLE_PENDING);
}

/* Positions in a machine, by CUDA ordinal; -1 for a GPU that only CUDA knows. */
struct order {
    int count;
    int8_t gpus[MAX_GPUS];
};

struct visible {
    struct order order;
    bool by_number; /* the entries were integers, whose meaning depends on CUDA's order */
    char flaw[160]; /* the first thing that CUDA ignores or rejects; "" if nothing */
};

/* The GPUs in PCI order, each MIG parent standing as its first instance. */
struct order order_by_pci(const struct machine *machine);

/* Whether CUDA numbers the GPUs in PCI order, given CUDA_DEVICE_ORDER (which may be NULL). */
bool order_is_pci(const struct machine *machine, const char *device_order);

gpuset order_set(const struct order *order);
int order_find(const struct order *order, int g); /* the ordinal, or -1 */

/* Integers count in PCI order. */
struct visible visible_parse(const struct machine *machine, const char *value);
