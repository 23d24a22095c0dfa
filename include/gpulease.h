/* gpulease: a GPU of your own, or a fair share of one, on a shared machine.
 *
 * Calls that can fail return a negative enum gpulease_code and fill *error, which may be NULL.
 * Any thread may call; one lease or request is used by one thread at a time. The library never
 * exits or installs a signal handler, and prints only to say that a time limit has run out.
 */
#ifndef GPULEASE_H
#define GPULEASE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

enum gpulease_code {
    GPULEASE_OK = 0,
    GPULEASE_WAITING = 1,     /* not an error: the request is in the queue */
    GPULEASE_INVALID = -1,    /* a bad option, value or settings file */
    GPULEASE_IMPOSSIBLE = -2, /* no amount of waiting would meet the request */
    GPULEASE_TIMEOUT = -3,    /* the request's "wait" ran out */
    GPULEASE_CANCELLED = -4,  /* by `gpulease cancel` */
    GPULEASE_DRIVER = -5,     /* NVML, CUDA or MPS is missing, failed or hangs */
    GPULEASE_STATE = -6,      /* the state folder cannot be used, or the queue is full */
    GPULEASE_DEADLOCK = -7,   /* only the calling thread's own lease could end the wait */
    GPULEASE_TOO_LATE = -8,   /* CUDA has started, so the process cannot be restricted */
    GPULEASE_SYSTEM = -9,     /* out of memory, descriptors or processes */
    GPULEASE_RANKS = -10,     /* another rank of the job did not arrive, or died first */
};

struct gpulease_error {
    int code;
    char message[508]; /* one line: the cause and the remedy */
};

const char *gpulease_version(void);

/* Requests. A NULL request means one whole GPU, however long that takes. */

struct gpulease_request;

/* Returns NULL when out of memory. Leases copy the request, so it may be freed or reused. */
struct gpulease_request *gpulease_request_new(void);
void gpulease_request_free(struct gpulease_request *request);

/* Sets an option by the name and in the spelling that the command takes: ("gpus", "2-4"),
 * ("vram", "10G"), ("wait", "30s"). A switch such as "share" takes NULL, "yes" or "no".
 * With "time", the process gets SIGTERM and then SIGKILL if it holds the lease that long.
 * After gpulease_use, so do its descendants. */
int gpulease_request_set(struct gpulease_request *request, const char *option, const char *value,
                         struct gpulease_error *error);

/* The name of the i-th option, from 0; NULL past the last. */
const char *gpulease_request_option(int i);

/* Leases. */

struct gpulease;

/* Waits for the GPUs. Neither changes the environment nor starts CUDA. */
int gpulease_acquire(const struct gpulease_request *request, struct gpulease **lease,
                     struct gpulease_error *error);

/* Gives the GPUs back or leaves the queue, and frees the lease. Accepts NULL. In a forked child
 * it frees only the child's copy. Exiting, in any way, releases too. */
void gpulease_release(struct gpulease *lease);

/* Acquires, then hides every other GPU from this process and its children. Call it before CUDA
 * starts. Later calls give the same lease, which lasts until the process ends: releasing it does
 * nothing. A descendant that repeats the very same request joins it. `lease` may be NULL. It sets
 * environment variables, so the cautions of setenv apply. */
int gpulease_use(const struct gpulease_request *request, struct gpulease **lease,
                 struct gpulease_error *error);

/* The ranks of an MPI or Slurm job. Zero is the default in every field. */

struct gpulease_rank_options {
    int gpus_per_rank; /* default: one, or an even part of the request's "gpus" */
    int show_all;      /* let every rank see all the job's GPUs on its machine */
    int no_bind;       /* take no account of which CPUs are near which GPU */
    int arrival_ms;    /* how long to wait for the other ranks; default: a minute */
    int local_ranks;   /* how many run on this machine, if the launcher does not say */
    const char *job;   /* what tells this job from others, if the launcher does not say */
};

struct gpulease_rank {
    struct gpulease *lease; /* with show_all it may hold the other ranks' GPUs too */
    int rank, size;         /* on this machine */
    int count;              /* its own GPUs, */
    int ordinals[64];       /* for cudaSetDevice */
};

/* As gpulease_use, for all the job's ranks on this machine at once: each must call it, with the
 * same request and options, and best before MPI_Init, which may start CUDA. The request's "gpus" is
 * their total; if that is less than they need, they share. The calling thread, and those that it
 * starts later, are bound to the CPUs nearest its GPUs. A process that no launcher started is
 * rank 0 of 1. Any argument may be NULL. */
int gpulease_use_rank(const struct gpulease_request *request,
                      const struct gpulease_rank_options *options, struct gpulease_rank *rank,
                      struct gpulease_error *error);

/* Asking and waiting apart. These return GPULEASE_OK once the GPUs are held, else
 * GPULEASE_WAITING or an error. Unless asking itself failed, release the lease in every case. */

int gpulease_ask(const struct gpulease_request *request, struct gpulease **lease,
                 struct gpulease_error *error);

/* As gpulease_ask, for gpulease_use: the call that finds the GPUs held restricts the process. */
int gpulease_ask_to_use(const struct gpulease_request *request, struct gpulease **lease,
                        struct gpulease_error *error);

/* Readable when gpulease_poll should be called; -1 if the lease never had to wait. It stays open
 * until the release. A waiter that leaves it unanswered for a second is passed over. */
int gpulease_fd(const struct gpulease *lease);

/* Takes the GPUs if it is this request's turn. Never waits for them, but may read the driver. */
int gpulease_poll(struct gpulease *lease, struct gpulease_error *error);

/* Waits at most timeout_ms (-1: no limit). Returns early if a signal handler has run. */
int gpulease_wait(struct gpulease *lease, int timeout_ms, struct gpulease_error *error);

/* About a lease. Strings belong to it. `i` counts its GPUs from 0; past them, -1 or NULL. */

const char *gpulease_id(const struct gpulease *lease);
const char *gpulease_reason(const struct gpulease *lease);  /* why it waits; "" once held */
const char *gpulease_warning(const struct gpulease *lease); /* about the environment, or NULL */
int gpulease_count(const struct gpulease *lease);           /* 0 while waiting */
int gpulease_ordinal(const struct gpulease *lease, int i);  /* for cudaSetDevice */
int gpulease_index(const struct gpulease *lease, int i);    /* as nvidia-smi shows it */
const char *gpulease_uuid(const struct gpulease *lease, int i);
int64_t gpulease_vram_bytes(const struct gpulease *lease, int i); /* promised; 0 if none */

/* The i-th variable that gpulease_use changed, as "NAME=value" or, if removed, "NAME". For
 * runtimes that keep a copy of the environment. */
const char *gpulease_variable(const struct gpulease *lease, int i);

/* The memory that this process would leave on the lease's GPUs by releasing now, if that is
 * enough to keep one of them busy; else 0. Reads the driver. */
int64_t gpulease_lingering_bytes(struct gpulease *lease);

/* The machine. None of these needs a lease. */

struct gpulease_device {
    char uuid[48]; /* "" if the GPU does not answer */
    char name[96];
    char pci[24];        /* "0000:3b:00.0" */
    int index;           /* NVML's; of the parent, for a MIG instance */
    int mig_index;       /* -1 for a whole GPU */
    int ordinal;         /* CUDA's, in this process; -1 if hidden from it */
    int minor;           /* N of /dev/nvidiaN; -1 if unknown */
    int numa_node;       /* -1 if unknown */
    int64_t total_bytes; /* -1 if unknown */
};

/* Returns how many devices there are, and a table that the caller passes to free(). */
int gpulease_devices(struct gpulease_device **devices, struct gpulease_error *error);

/* Returns this process's CUDA ordinal for an NVML index ("1"), a PCI address or a UUID. */
int gpulease_find_ordinal(const char *gpu, struct gpulease_error *error);

/* The text of `gpulease status --json` and `gpulease devices --json`; the caller frees it. */
int gpulease_status_json(char **json, struct gpulease_error *error);
int gpulease_devices_json(char **json, struct gpulease_error *error);

/* Any waiter, lease or job, by its id or a unique start of that. */

/* The text of `gpulease status ID --json`; the caller frees it. */
int gpulease_job_json(const char *id, char **json, struct gpulease_error *error);

/* As `gpulease set`. `options` has names and values in turn, and then NULL:
 * {"time", "8h", "label", "second try", NULL}. */
int gpulease_job_set(const char *id, const char *const *options, struct gpulease_error *error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
