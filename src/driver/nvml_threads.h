/* Reads the cards side by side. That is quicker, and one that hangs does not hide the others. */
#pragma once

#include "driver/nvml_card.h"

/* Fills in `cards`, which the caller frees. Once one card works and the answers have stopped coming
 * for patience_ns, the rest are left NULL. Their threads go on, and while one does, its card is not
 * asked again. Returns false if memory is short. One thread at a time may call this. */
bool cards_read_apart(const struct card_query *query, int count, int64_t patience_ns,
                      struct card **cards);

/* Whether one of those threads may still be inside NVML. */
bool cards_are_being_read(void);
