#include "rank/launcher.h"

#include "base/hash.h"
#include "base/units.h"

#define MOST_RANKS (1 << 30)
#define SLURM_COUNTS "SLURM_STEP_TASKS_PER_NODE"

struct family {
    const char *name;
    const char *local_rank, *local_size, *rank, *size;
    const char *job[3];
    /* What plain variables cannot say. */
    bool (*applies)(environment_reader *get);
    int (*count_local)(environment_reader *get, struct launcher *launcher,
                       struct gpulease_error *error);
};

static const char *value_of(environment_reader *get, const char *name)
{
    const char *value = name ? get(name) : NULL;
    return value && *value ? value : NULL;
}

static int read_number(environment_reader *get, const char *name, int least, int *number,
                       struct gpulease_error *error)
{
    const char *value = value_of(get, name);
    *number = UNKNOWN;
    return value ? parse_integer(name, value, least, MOST_RANKS, number, error) : 0;
}

static int count_flux(environment_reader *get, struct launcher *launcher,
                      struct gpulease_error *error)
{
    int machines, result = read_number(get, "FLUX_JOB_NNODES", 1, &machines, error);
    if (result == 0 && machines == 1)
        launcher->local_size = launcher->size;
    else if (result == 0 && machines != UNKNOWN && machines == launcher->size)
        launcher->local_size = 1;
    return result;
}

/* A batch script and salloc's shell have SLURM_LOCALID too, but no step with an ordinary number. */
static bool is_slurm_step(environment_reader *get)
{
    int step;
    return read_number(get, "SLURM_STEP_ID", 0, &step, NULL) == 0 && step != UNKNOWN;
}

/* Takes a positive number from the front of the text. Returns 0 if there is none. */
static int take_count(const char **text)
{
    size_t digits = strspn(*text, "0123456789");
    int count = digits && digits < 10 ? (int)strtol(*text, NULL, 10) : 0;
    *text += digits;
    return count;
}

/* "2(x3),1" is three machines with two tasks each, and then one with one. */
static int count_slurm(environment_reader *get, struct launcher *launcher,
                       struct gpulease_error *error)
{
    const char *counts = value_of(get, SLURM_COUNTS);
    int node, result = read_number(get, "SLURM_NODEID", 0, &node, error);
    if (result < 0 || !counts || node == UNKNOWN)
        return result;
    for (const char *at = counts;; at++) {
        int tasks = take_count(&at), repeats = 1;
        if (text_starts_with(at, "(x")) {
            at += 2;
            repeats = take_count(&at);
            if (*at++ != ')')
                break;
        }
        if (!tasks || !repeats || (*at && *at != ','))
            break;
        if (node < repeats) {
            launcher->local_size = tasks;
            return 0;
        }
        node -= repeats;
        if (!*at)
            break;
    }
    return fail(error, GPULEASE_INVALID,
                SLURM_COUNTS "='%.64s' has no count for this node; leave it as srun set it",
                counts);
}

/* Innermost first: MPI launchers run inside Flux and Slurm, and Flux inside Slurm. */
static const struct family families[] = {
    {"Open MPI", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     /* Version 4 has only 16 bits of the launcher's identity in its namespace. */
     .job = {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"}},
    {"Hydra", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE",
     .job = {"I_MPI_HYDRA_UUID"}},
    {"MVAPICH2", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_RANK",
     "MV2_COMM_WORLD_SIZE", .job = {NULL}},
    {"PALS", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PALS_RANKID", "PMI_SIZE",
     .job = {"PALS_APID"}},
    {"Flux", "FLUX_TASK_LOCAL_ID", NULL, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", .job = {"FLUX_JOB_ID"},
     .count_local = count_flux},
    {"srun", "SLURM_LOCALID", NULL, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     /* Several of Slurm's nodes can be one machine. */
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_NODEID"}, .applies = is_slurm_step,
     .count_local = count_slurm},
};

static uint64_t identify(environment_reader *get, const struct family *family)
{
    uint64_t job = 0;
    for (int i = 0; i < LENGTH(family->job); i++) {
        const char *value = value_of(get, family->job[i]);
        if (value)
            job = hash_text(hash_text(job, family->job[i]), value) | 1;
    }
    return job;
}

static int check_place(const char *variable, int rank, int size, struct gpulease_error *error)
{
    if (size == UNKNOWN || rank < size)
        return 0;
    return fail(error, GPULEASE_INVALID,
                "%s is %d among %d rank%s; leave the launcher's variables as it set them", variable,
                rank, size, plural(size));
}

static int read_family(environment_reader *get, const struct family *family,
                       struct launcher *launcher, struct gpulease_error *error)
{
    launcher->name = family->name;
    launcher->rank_variable = family->local_rank;
    launcher->job = identify(get, family);
    if (read_number(get, family->local_rank, 0, &launcher->local_rank, error) < 0 ||
        read_number(get, family->local_size, 1, &launcher->local_size, error) < 0 ||
        read_number(get, family->rank, 0, &launcher->rank, error) < 0 ||
        read_number(get, family->size, 1, &launcher->size, error) < 0 ||
        (family->count_local && family->count_local(get, launcher, error) < 0) ||
        check_place(family->local_rank, launcher->local_rank, launcher->local_size, error) < 0 ||
        check_place(family->rank, launcher->rank, launcher->size, error) < 0)
        return GPULEASE_INVALID;
    if (launcher->rank == UNKNOWN || launcher->size == UNKNOWN)
        launcher->rank = launcher->size = UNKNOWN;
    return 0;
}

int launcher_read(environment_reader *get, struct launcher *launcher, struct gpulease_error *error)
{
    *launcher = (struct launcher){.local_size = 1, .size = 1};
    for (const struct family *family = families; family < families + LENGTH(families); family++)
        if (value_of(get, family->local_rank) && (!family->applies || family->applies(get)))
            return read_family(get, family, launcher, error);
    return 0;
}
