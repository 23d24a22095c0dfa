/* The machine's optional settings file. */
#pragma once

#include "policy/rules.h"

struct settings {
    struct policy policy;
    int64_t cooldown_ns;
    int64_t max_time_ns; /* may be NEVER */
    int64_t idle_ns;     /* may be NEVER */
    int64_t driver_timeout_ns;
    int64_t unexplained_bytes;  /* more than this, with no owner, is outside use */
    bool sets_unexplained;      /* the file does, so no platform's own allowance applies */
    char ignore_programs[1024]; /* comma-separated, cut to the kernel's 15 bytes */
    char exclude_gpus[1024];
    gid_t admin_gid; /* (gid_t)-1 if there is none */
};

const char *settings_path(void);

/* A missing file gives the defaults. After an error, *settings is as it was. */
int settings_load(struct settings *settings, struct gpulease_error *error);

gpuset settings_excluded(const struct settings *settings, const struct machine *machine);
