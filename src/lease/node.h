/* What every operation starts from: this machine's settings, its state folder, and a reading of its
 * driver. */
#pragma once

#include "driver/reading.h"
#include "state/folder.h"
#include "state/settings.h"

struct node {
    struct settings settings;
    struct folder folder;
    struct reading *reading; /* NULL until there is one */

    /* For a request that waits. node_open clears both. */
    const struct gpulease_request *request; /* a reading waits for the GPUs that it must have */
    int64_t deadline_ns; /* a reading fails with GPULEASE_TIMEOUT then; 0: none */
};

#define auto_node __attribute__((cleanup(node_close)))

/* Reads the settings, opens the folder, and recalls a reading of any age. node_load then takes a
 * new reading too. Call node_close whatever the result. */
int node_open(struct node *node, struct gpulease_error *error);
int node_load(struct node *node, struct gpulease_error *error);
void node_close(struct node *node);

/* Takes over the reading that this user last stored, if that is newer. */
void node_recall(struct node *node);

/* Takes a new reading, and stores it for the user's other processes. */
int node_read(struct node *node, bool with_utilization, struct gpulease_error *error);
