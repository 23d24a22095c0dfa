/* Reading a launcher's variables. */
#include "rank/launcher.h"

#include "unit.h"

#define SRUN "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_LOCALID=0 "
#define OPEN_MPI "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2 "
#define COUNTS(node, text) SRUN "SLURM_NODEID=" #node " SLURM_STEP_TASKS_PER_NODE=" text

static char environment[512];
static size_t environment_size;
static struct launcher launcher;
static struct gpulease_error error;

static char *get(const char *name)
{
    size_t length = strlen(name);
    for (char *item = environment; item < environment + environment_size; item += strlen(item) + 1)
        if (strncmp(item, name, length) == 0 && item[length] == '=')
            return item + length + 1;
    return NULL;
}

static int read_from(const char *variables)
{
    text_copy(environment, sizeof environment, variables);
    environment_size = strlen(environment);
    for (size_t i = 0; i < environment_size; i++)
        if (environment[i] == ' ')
            environment[i] = '\0';
    return launcher_read(get, &launcher, &error);
}

TEST(each_launcher_gives_the_local_and_the_global_place)
{
    static const struct pair rows[] = {
        {"", "none 0/1 0/1"},
        {OPEN_MPI "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8", "Open MPI 1/2 5/8"},
        {"MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3 PMI_RANK=5 PMI_SIZE=6", "Hydra 2/3 5/6"},
        {"MV2_COMM_WORLD_LOCAL_RANK=0 MV2_COMM_WORLD_LOCAL_SIZE=2 MV2_COMM_WORLD_RANK=2 "
         "MV2_COMM_WORLD_SIZE=4",
         "MVAPICH2 0/2 2/4"},
        {"PALS_LOCAL_RANKID=3 PALS_LOCAL_SIZE=4 PALS_RANKID=7 PMI_SIZE=8", "PALS 3/4 7/8"},
        {"PALS_LOCAL_RANKID=3 PALS_LOCAL_SIZE=4 PALS_RANKID=7", "PALS 3/4 -1/-1"},
        {"FLUX_TASK_LOCAL_ID=1 FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=2",
         "Flux 1/-1 3/4"},
        {"FLUX_TASK_LOCAL_ID=3 FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=1", "Flux 3/4 3/4"},
        {"FLUX_TASK_LOCAL_ID=0 FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=4", "Flux 0/1 3/4"},
        {COUNTS(2, "2(x3),1 SLURM_PROCID=4 SLURM_STEP_NUM_TASKS=7"), "srun 0/2 4/7"},
        {COUNTS(3, "2(x3),1"), "srun 0/1 -1/-1"},
        {COUNTS(2, "4,16(x2)"), "srun 0/16 -1/-1"},
        /* What leaks inward is not mixed in. */
        {OPEN_MPI COUNTS(0, "9 SLURM_PROCID=4 SLURM_STEP_NUM_TASKS=9"), "Open MPI 1/2 -1/-1"},
        {"OMPI_COMM_WORLD_LOCAL_RANK= " COUNTS(0, "9"), "srun 0/9 -1/-1"},
        /* A batch script, and salloc's shell. */
        {"SLURM_JOB_ID=7 SLURM_LOCALID=0 SLURM_PROCID=0", "none 0/1 0/1"},
        {"SLURM_JOB_ID=7 SLURM_LOCALID=0 SLURM_STEP_ID=4294967290", "none 0/1 0/1"},
    };
    for_each_row(row, rows) {
        check_row(row->input, read_from(row->input) == 0);
        struct word place =
            word_of("%s %d/%d %d/%d", launcher.name ? launcher.name : "none", launcher.local_rank,
                    launcher.local_size, launcher.rank, launcher.size);
        check_text(row->input, place.text, row->expected);
    }
}

TEST(nonsense_is_refused_by_name)
{
    static const struct pair rows[] = {
        {"MPI_LOCALRANKID=x", "MPI_LOCALRANKID"},
        {"MPI_LOCALRANKID=-1", "MPI_LOCALRANKID"},
        {"MPI_LOCALRANKID=0 MPI_LOCALNRANKS=0", "MPI_LOCALNRANKS"},
        {"MPI_LOCALRANKID=2 MPI_LOCALNRANKS=2", "is 2 among 2 ranks"},
        {"MPI_LOCALRANKID=0 PMI_RANK=4 PMI_SIZE=4", "PMI_RANK"},
        {COUNTS(4, "2(x3),1"), "no count"},
        {COUNTS(0, "2(x"), "no count"},
        {COUNTS(0, "2(x3"), "no count"},
        {COUNTS(0, "2(x0)"), "no count"},
        {COUNTS(0, "2x"), "no count"},
        {COUNTS(1, "2,"), "no count"},
        {COUNTS(0, "99999999999"), "no count"},
    };
    for_each_row(row, rows)
        check_refused(row->input, read_from(row->input), GPULEASE_INVALID, &error, row->expected);
}

static uint64_t job_of(const char *variables)
{
    assert_int_equal(read_from(variables), 0);
    return launcher.job;
}

TEST(a_job_is_known_by_its_innermost_launcher)
{
    uint64_t job = job_of(OPEN_MPI "PMIX_NAMESPACE=a");
    assert_int_equal(job, job_of(OPEN_MPI SRUN "PMIX_NAMESPACE=a"));
    assert_int_not_equal(job, job_of(OPEN_MPI "PMIX_NAMESPACE=b"));
    assert_int_equal(job_of("MPI_LOCALRANKID=0 " SRUN), 0);
    assert_int_not_equal(job_of(SRUN), job_of("SLURM_STEP_ID=1 " SRUN));
    assert_int_not_equal(job_of(COUNTS(0, "2,2")), job_of(COUNTS(1, "2,2")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_launcher_gives_the_local_and_the_global_place),
        cmocka_unit_test(nonsense_is_refused_by_name),
        cmocka_unit_test(a_job_is_known_by_its_innermost_launcher),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
