#include "batch/slurm.h"

#include "base/clock.h"
#include "batch/delegate.h"
#include "batch/progress.h"
#include "batch/tasks.h"
#include "batch/words.h"
#include "job/say.h"
#include "os/child.h"
#include "os/file.h"
#include "os/loop.h"
#include "os/signals.h"

#define DEFAULT_ELEMENTS 16

static int add_script(struct batch *batch, int elements, struct arguments *sbatch)
{
    auto_arguments struct arguments arguments = {0};
    int status = batch_delegate(batch, &arguments);
    auto_free char *script = NULL, *self = realpath("/proc/self/exe", NULL);
    size_t size;
    FILE *file = open_memstream(&script, &size);
    if (!file || !self)
        exit(complain("cannot make the script for sbatch: %m"));
    words_quote(file, self);
    fprintf(file, " batch --part=$SLURM_ARRAY_TASK_ID/%d", elements);
    for (int i = 0; i < arguments.count; i++) {
        fputc(' ', file);
        words_quote(file, arguments.items[i]);
    }
    fclose(file);
    arguments_add(sbatch, "--wrap=exec %s", script);
    return status;
}

/* Whether a list such as tmpdisk:10G,gpu:2 or cpu=4,gres/gpu=2 has a GPU, or a share of one. */
static bool lists_gpu(const char *list)
{
    for (; *list; list += strcspn(list, ","), list += *list == ',') {
        if (text_starts_with(list, "gres/") || text_starts_with(list, "gres:"))
            list += strlen("gres/");
        if (text_lists("gpu,shard,mps", word_of("%.*s", (int)strcspn(list, ":=,"), list).text))
            return true;
    }
    return false;
}

/* The last value of an option, however it is written; else that of sbatch's variable, or "". */
static const char *value_of(const struct arguments *sbatch, const char *name, const char *variable)
{
    const char *value = getenv(variable) ? getenv(variable) : "";
    for (char **word = sbatch->items; word && *word; word++) {
        const char *rest = text_starts_with(*word, name) ? *word + strlen(name) : NULL;
        if (rest && (*rest == '=' || (!*rest && word[1])))
            value = *rest ? rest + 1 : word[1];
    }
    return value;
}

/* A second --gres would replace the user's, so theirs is repeated in it. */
static void add_gpus(const struct batch *batch, struct arguments *sbatch)
{
    const char *gres = value_of(sbatch, "--gres", "SBATCH_GRES");
    bool names_gpus =
        lists_gpu(gres) || lists_gpu(value_of(sbatch, "--tres-per-task", "SBATCH_TRES_PER_TASK")) ||
        getenv("SBATCH_GPUS") || getenv("SBATCH_GPUS_PER_NODE") || getenv("SBATCH_GPUS_PER_TASK");
    for (char **word = sbatch->items; word && *word; word++)
        names_gpus |= text_starts_with(*word, "--gpus") || text_starts_with(*word, "-G");
    if (strcasecmp(gres, "none") == 0)
        gres = "";
    if (!names_gpus)
        arguments_add(sbatch, "--gres=%s%sgpu:%d", gres, *gres ? "," : "",
                      MAX(batch->options->request.terms.least, 1));
}

/* Slurm takes the last of two options, so the user's may replace those before them. */
static int add_users_options(const struct batch *batch, struct arguments *sbatch)
{
    for (char *const *value = batch->options->sbatch; *value; value++) {
        auto_free char **words = words_split(*value);
        if (!words)
            return complain("--sbatch: put single quotes round the special characters in: %s",
                            *value);
        for (char **word = words; *word; word++) {
            if (text_starts_with(*word, "--array") || text_starts_with(*word, "-a"))
                return complain("--sbatch: gpulease numbers the array; give it --array N instead");
            arguments_add(sbatch, "%s", *word);
        }
    }
    add_gpus(batch, sbatch);
    return 0;
}

/* An element whose tasks have all finished would queue for a GPU in vain. */
static void add_array(struct batch *batch, int elements, struct arguments *sbatch)
{
    static char list[MAX_ELEMENTS * sizeof "10000,"];
    bool has_work[MAX_ELEMENTS] = {0};
    for (struct task task; batch_next_task(batch, &task) == SOURCE_COMMAND;)
        has_work[(task.number - 1) % elements] = true;
    for (int i = 0; i < elements; i++)
        if (has_work[i])
            text_append(list, sizeof list, "%s%d", *list ? "," : "", i + 1);
    arguments_add(sbatch, "--array=%s", list);
}

static int make_sbatch(struct batch *batch, int elements, struct arguments *sbatch)
{
    auto_free char **run =
        arguments_expand((char *[]){batch->logs.path, NULL}, (const char *[]){"%", "%%", NULL});
    arguments_add(sbatch, "sbatch");
    arguments_add(sbatch, "--job-name=%s", batch->options->request.label);
    arguments_add(sbatch, "--output=%s/slurm-%%A_%%a.out", run ? *run : ".");
    arguments_add(sbatch, "--nodes=1");
    int status = add_users_options(batch, sbatch);
    add_array(batch, elements, sbatch);
    arguments_add(sbatch, "--parsable");
    arguments_add(sbatch, "--wait");
    return status ? status : add_script(batch, elements, sbatch);
}

/* Returns the PID, or -1 having said why. `output` may be -1. */
static pid_t spawn(const struct batch *batch, char *const *argv, int output)
{
    struct child_options options = {.argv = argv,
                                    .stdio = (int[]){-1, output, -1},
                                    .signals = &(struct signal_state){batch->first_mask}};
    pid_t pid;
    if (child_start(&options, &pid) == CHILD_STARTED)
        return pid;
    complain("cannot run %s: %m; --slurm needs Slurm's commands", argv[0]);
    return -1;
}

/* sbatch prints the job's id, and keeps its output open until the array has ended. It is slow to
 * notice that, so the results are watched too. Returns as batch_dispatch. */
static int follow(struct batch *batch, int output, const char *job)
{
    struct progress progress;
    progress_begin(&progress, batch);
    struct pollfd fds[] = {readable(batch->signals), {output, 0, 0}};
    const int *counts = batch->task_table.counts;
    int status = 0;
    while (!status && !fds[0].revents && !fds[1].revents &&
           counts[TASK_UNFINISHED] + counts[TASK_KILLED]) {
        progress_show(&progress, UNKNOWN);
        int64_t pause_ns = MIN(100 * MILLISECOND + (now_ns() - progress.began_ns) / 20, 5 * SECOND);
        loop_step(NULL, fds, LENGTH(fds), now_ns() + pause_ns);
        status = batch_update_results(batch);
    }
    progress_erase(&progress);
    /* Ctrl-C ends sbatch too, and that may be seen first. */
    int number = signals_read(batch->signals);
    if (!number)
        return status_of_exit(status);
    /* A lost connection is no reason to give up a place in Slurm's queue. */
    pid_t pid = number == SIGHUP ? -1 : spawn(batch, (char *[]){"scancel", (char *)job, NULL}, -1);
    if (pid > 0)
        waitpid(pid, NULL, 0);
    return status_of_signal(number);
}

/* sbatch exits with the highest status among the elements. Returns as batch_dispatch. */
static int check_array(const struct batch *batch, int ending)
{
    if (!batch->task_table.counts[TASK_UNFINISHED] ||
        (ending != status_of_exit(EXIT_TROUBLE) && ending != status_of_exit(EXIT_NO_GPU)))
        return 0;
    complain("an element of the array could not run its tasks; %s/slurm-*.out says why",
             batch->logs.path);
    return ending;
}

int batch_submit_array(struct batch *batch)
{
    if (!batch->task_table.counts[TASK_UNFINISHED])
        return 0;
    int elements = MIN(batch->options->elements ? batch->options->elements : DEFAULT_ELEMENTS,
                       batch->task_table.listed);
    auto_arguments struct arguments sbatch = {0};
    int ends[] = {-1, -1}, status = make_sbatch(batch, elements, &sbatch);
    if (status == 0 && (sbatch.failed || pipe2(ends, O_CLOEXEC) < 0))
        status = complain("cannot run sbatch: %m");
    if (status)
        return status_of_exit(status);
    auto_close int output = ends[0];
    pid_t pid = spawn(batch, sbatch.items, ends[1]);
    close(ends[1]);
    if (pid < 0)
        return status_of_exit(EXIT_TROUBLE);

    struct word job = {""};
    (void)!read(output, job.text, sizeof job.text - 1);
    job.text[strspn(job.text, "0123456789")] = '\0';
    if (*job.text) {
        say("submitted Slurm job %s; its messages go to %s/slurm-%s_*.out", job.text,
            batch->logs.path, job.text);
        status = follow(batch, output, job.text);
    } else {
        status = status_of_exit(complain("sbatch refused the job; --sbatch passes options to it"));
    }
    int ending = 0;
    kill(pid, SIGKILL);
    waitpid(pid, &ending, 0);
    return status ? status : check_array(batch, ending);
}
