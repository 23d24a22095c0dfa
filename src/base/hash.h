/* For names and for noticing torn writes; no defence against an adversary. Hashes are stored in the
 * state folder, so changing the function changes its format. */
#pragma once

#include "base/base.h"

uint64_t hash_bytes(uint64_t seed, const void *data, size_t size);
uint64_t hash_text(uint64_t seed, const char *text); /* text may be NULL */
