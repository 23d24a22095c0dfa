/* Reads the cards side by side. That is quicker, and one that hangs does not hide the others. */
#pragma once

#include "driver/nvml_card.h"

/* How long to wait for the last cards, once one works and the answers have stopped coming. */
struct patience {
    int64_t wait_ns;
    gpuset suspects; /* by index, cards that were silent before: they get only a moment */
};

/* Fills in `cards`, which the caller frees. Those that outlast the patience are left NULL. Their
 * threads go on, and while one does, its card is not asked again. Returns false if memory is short.
 * One thread at a time may call this. */
bool cards_read_apart(const struct card_query *query, int count, struct patience patience,
                      struct card **cards);

/* Whether one of those threads may still be inside NVML. */
bool cards_are_being_read(void);
