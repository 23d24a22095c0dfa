/* What never changes: what each GPU is, and how it is joined to the others. */
#pragma once

#include "driver/nvml_card.h"

/* `handle` is the card's, or that of one of its MIG instances. */
void nvml_read_identity(const struct card *card, nvml_device handle, struct gpu *gpu);
void nvml_read_nvlinks(struct card *card);

/* Fills in the links of a machine made of these cards, of which any may be NULL. */
void nvml_join_cards(struct card *const *cards, struct machine *machine);
