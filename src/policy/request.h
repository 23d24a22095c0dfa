/* A request, and the one table of options from which the command, C and Python set it. */
#pragma once

#include "policy/gpu.h"

#define LABEL_SIZE 128
#define MAX_LEASES_PER_GPU 256
#define ALL_GPUS 0
/* Where --vram auto starts, for a job of which nothing is known. */
#define FIRST_PROMISE_BYTES (2 * GIB)

/* The part of a request that others need in order to decide. It is stored as it stands. */
struct terms {
    int32_t least, most; /* how many GPUs; ALL_GPUS in both for all */
    int32_t share;
    int32_t with_outsiders;
    int32_t per_gpu;  /* 0: no limit of its own */
    int32_t priority; /* higher goes first */
    int32_t mps;
    int32_t vram_ppm; /* the promise as a part of each GPU, or */
    int64_t vram_bytes;
};

struct gpulease_request {
    struct terms terms;
    bool counted; /* "gpus" was given */
    bool uuid;
    bool late;
    bool no_hook;
    bool preemptible;
    bool grows; /* --vram auto: the promise in its terms is only where it starts */
    int min_capability;
    int64_t min_total_bytes;
    int64_t wait_ns; /* NEVER: no limit */
    int64_t time_ns; /* NEVER: no limit */
    int64_t idle_ns; /* it may be parked after this long; or NEVER */
    char label[LABEL_SIZE];
    char model[96];
    char on[UUID_LIST_SIZE];

    /* Set by commands, never by an option of the table. */
    uint64_t id;      /* the id to take; 0: a new one */
    uint64_t parent;  /* the lease to nest in, which must be live; 0: GPULEASE_ID's, if any */
    bool is_split;    /* each process of the job gets GPUs of its own */
    int port;         /* the one that its job has already; 0: a new one */
    pid_t adopt;      /* whose GPU use is this lease's; 0: the caller's */
    uint64_t resumes; /* the parked lease whose GPU it asks for, which `on` names; or 0 */
    uint64_t extends; /* the lease whose promise it is to add to, on the GPUs of `on`; or 0 */
    bool is_sized;    /* it grows, but where it starts has been settled */
    bool can_rerun;   /* its job is run again if it has to be ended */
};

struct request_option {
    const char *name;
    char letter;       /* or 0 */
    const char *value; /* its name in help; NULL for a switch */
    const char *help;
    int (*set)(struct gpulease_request *request, const char *what, const char *value,
               struct gpulease_error *error);
};

extern const struct request_option request_options[]; /* ends with a NULL name */

const struct request_option *request_find_option(const char *name); /* or NULL */

void request_init(struct gpulease_request *request);

/* Sets an option of the table by its exact name. A switch takes NULL or "" for yes. `what` is its
 * name in messages. */
int request_set(struct gpulease_request *request, const char *name, const char *what,
                const char *value, struct gpulease_error *error);

/* Calls `put` for each option by which the request differs from a new one, in a spelling that
 * request_set reads back. A switch has the value "". This is how a request is stored or passed on.
 */
void request_write(const struct gpulease_request *request,
                   void (*put)(const char *name, const char *value, void *context), void *context);

/* Unless there is a label, makes one from the names of the program and of its script. */
void request_default_label(struct gpulease_request *request, char *const *argv);

/* Which of `gpus` have the model, memory and capability asked for. */
gpuset request_filter(const struct gpulease_request *request, const struct machine *machine,
                      gpuset gpus);

/* The memory that the terms promise on this GPU; 0 if none. */
int64_t terms_promise(const struct terms *terms, const struct gpu *gpu);

/* The lease that the request is to nest in, if that is live; or 0. */
uint64_t request_parent(const struct gpulease_request *request);

static inline bool terms_have_promise(const struct terms *terms)
{
    return terms->vram_bytes || terms->vram_ppm;
}
