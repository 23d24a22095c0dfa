/* This process's memory, entered in the usage table of its lease and of each lease around that. The
 * promise of every one of them is a limit. */
#pragma once

#include "state/record.h"
#include "state/usage_table.h"

/* One lease. Arrays count by the places of the GPUs in the innermost. */
struct account {
    uint64_t id;
    struct usage_table table;
    int places[MAX_GPUS];          /* in this lease's record */
    int64_t limit_bytes[MAX_GPUS]; /* 0 if there is none */
    bool grows;
    struct usage_slot *slots[MAX_GPUS];
};

/* Enters the process in the lease of this record, and in those around it. Fails if one of their
 * promises could not be enforced, because a limit of count has been reached. */
int budget_open(const struct folder *folder, const struct record *record,
                struct gpulease_error *error);

/* The outermost lease that the process knows itself to be in, if it has no slot in the table that
 * the rest of its job uses, because that was deleted or had no room. Otherwise 0. */
uint64_t budget_untracked_lease(void);

/* As usage_table_mend. */
void budget_mend(void);

/* The GPU's place in the lease, or UNKNOWN. The calls below accept either. */
int budget_find_gpu(const char *uuid);

/* Adds the bytes if they fit, or once a promise that can grow has grown enough. */
bool budget_charge(int gpu, int64_t bytes);

/* Adds them regardless. They may be negative. */
void budget_add(int gpu, int64_t bytes);

void budget_note_peak(int gpu);
int64_t budget_left(int gpu); /* NEVER if there is no fixed limit */

/* The outermost lease, which is the one that can be parked. NULL if the process has no slot there.
 */
struct account *budget_outermost(void);

/* The process has GPU locks in its own lease's name. If that lease is nested and loses its record,
 * nobody could tell that they are a parked job's, and the job would wait for itself. So while it is
 * saved, the process has them in the outermost lease's name instead. */
void budget_set_saved(bool is_saved);

void budget_flag(enum usage_flag flag);
void budget_note_event(enum usage_event event);
