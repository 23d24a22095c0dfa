/* A job's "command", "folder" and "log", which only its owner is told. They are never in the shared
 * folder: they come from the owner's store, or from /proc. */
#pragma once

#include "base/json.h"
#include "detach/store.h"
#include "lease/control.h"

void origin_of_stored(json_t *object, const struct store *store, uint64_t id,
                      const struct spec *spec);

/* Adds nothing unless the record is the caller's, and its process can be seen from here. */
void origin_of_live(json_t *object, const struct control *control);
