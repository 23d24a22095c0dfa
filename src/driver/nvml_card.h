/* One physical GPU, read by itself, so that each can have a thread of its own. */
#pragma once

#include "driver/nvml_api.h"

#define MAX_INSTANCES 16 /* of one card; NVIDIA's have 7 at most */

/* The far end of an NVLink. */
struct nvlink {
    char pci[sizeof((struct gpu *)0)->pci];
    bool is_gpu; /* known to be one, and so no switch */
};

/* What to read of a card. It holds no pointer to the caller's memory, which a hung thread outlives.
 */
struct card_query {
    struct nvml nvml;
    bool with_facts, with_links, with_utilization;
};

struct card {
    struct card_query query;
    int index;
    nvml_device handle;
    int count;                      /* 1, or as many as it has MIG instances */
    struct gpu gpus[MAX_INSTANCES]; /* their siblings count from the first of these */
    struct nvlink nvlinks[NVML_MAX_LINKS];
    int nvlink_count;
    struct use *uses; /* each has a place in `gpus`, and a PID as its process */
    int use_count;
    bool is_out_of_memory;
};

/* NULL if memory is short. */
struct card *card_new(const struct card_query *query, int index);
void card_free(struct card *card);

void card_read(struct card *card);
