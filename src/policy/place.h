/* Choosing the best-connected set of GPUs. */
#pragma once

#include "policy/gpu.h"

/* What a link is worth: one NVLink outweighs any difference in PCIe distance. */
static inline int place_link_score(int link)
{
    return link > LINK_BOARD ? 100 * (link - LINK_BOARD) : link;
}

/* The sum of the scores of g's links to the others in the set. */
int place_degree(const struct machine *machine, gpuset set, int g);

/* Picks `count` of the candidates: of one model if possible, then with the highest sum of link
 * scores, then with the lowest sum of costs, then the first. The answer is exact for up to 16
 * candidates; past that, the search is cut short. */
gpuset place_best(const struct machine *machine, gpuset candidates, int count,
                  const int64_t costs[MAX_GPUS]);
