/* Listing the store. */
#pragma once

#include "detach/store.h"

/* Oldest first, with their files closed. The caller frees `jobs`. */
struct job_list {
    struct stored_job *jobs;
    int count;
};

bool job_list_add(struct job_list *list, const struct stored_job *job);

/* Sorts, and drops repeats and all but the last `most` and the interrupted. */
void job_list_tidy(struct job_list *list, int most);

void store_list_all(const struct store *store, struct job_list *list);
void store_list_unfinished(const struct store *store, struct job_list *list);

/* The last `most` and all that are interrupted, without looking at the other finished ones. */
void store_list_recent(const struct store *store, int most, struct job_list *list);

/* Newest first. */
json_t *job_list_describe(const struct job_list *list);

/* As job_list_describe, for what store_list_recent gives. Empty if the store cannot be read. */
json_t *store_describe_recent(int most);

/* Removes the jobs that finished this long ago. Returns how many. */
int store_prune(const struct store *store, int64_t age_ns);
