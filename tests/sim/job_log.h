/* SIM_DIR/jobs.log: one JSON object a line, for the start and the end of each stand-in job. */
#pragma once

#include "machine.h"

#include <string.h>
#include <sys/auxv.h>

/* Tells apart processes with one pid, in two namespaces or one after the other. */
static inline unsigned process_tag(void)
{
    unsigned tag;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    memcpy(&tag, (const void *)getauxval(AT_RANDOM), sizeof tag);
    return tag;
}

struct job_gpu {
    char uuid[TEXT_SIZE];
    size_t total_bytes;
    int ordinal;
};

struct job {
    const char *name;
    const char *kind; /* "whole", "share" or "outsider" */
    long long bytes, promised_bytes;
    struct job_gpu gpus[MAX_DEVICES];
    int gpu_count;
};

void job_log_start(const struct job *job);
void job_log_end(void);
