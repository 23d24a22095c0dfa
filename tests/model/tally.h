/* What a simulation measures. */
#pragma once

#include "model/site.h"

struct waits {
    int64_t *ns;
    int count;
};

void waits_add(struct waits *waits, int64_t ns);

/* There must be at least one. */
int64_t waits_percentile(struct waits *waits, int percent);

/* A row of a table, unless there are none. */
void waits_print(struct waits *waits, const char *name);

extern struct tally {
    double gpu_s, idle_s, kept_s; /* a GPU idles while its job is being parked or resumed too */
    int parkings;
    int in_vain;   /* the job got its GPU back, and nobody had used that meanwhile */
    int reversals; /* the two users' fortunes turned, and a job gave back the GPU that it took */
    /* For which a job that had its turn waited for others to leave. */
    struct waits delays;
    /* From when a user who holds nothing wants one GPU, and another has two that may be parked. */
    struct waits first_gpus;
} tally;

void tally_reset(void);
void tally_start(const struct site *site, const struct job *job);
void tally_yield(const struct job *job);

/* Call the first at a settled site, and the second once the clock has moved on from there. */
void tally_look(const struct site *site, gpuset kept);
void tally_pass(const struct site *site, int64_t passed_ns);
