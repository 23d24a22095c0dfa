#include "batch/batch.h"

#include "batch/delegate.h"
#include "batch/dispatch.h"
#include "batch/own_job.h"
#include "batch/progress.h"
#include "batch/saved.h"
#include "batch/slurm.h"
#include "batch/tasks.h"
#include "driver/probe.h"
#include "job/late_setup.h"
#include "job/say.h"
#include "lease/preflight.h"
#include "os/signals.h"
#include "rank/launcher.h"

/* Nothing else would keep shares that promise little or nothing from all starting at once. */
static int default_jobs(const struct gpulease_request *request)
{
    const struct terms *terms = &request->terms;
    cpu_set_t cpus;
    if (!terms->share || terms->per_gpu || (terms_have_promise(terms) && !request->grows) ||
        sched_getaffinity(0, sizeof cpus, &cpus) < 0)
        return MAX_SLOTS;
    return MIN(CPU_COUNT(&cpus), MAX_SLOTS);
}

static int find_part(struct batch *batch)
{
    struct launcher launcher;
    struct gpulease_error error;
    batch->part = batch->options->part;
    if (batch->part.count)
        return 0;
    if (launcher_read(getenv, &launcher, &error) < 0)
        return complain_of(&error);
    if (launcher.size == UNKNOWN || launcher.size > MAX_PARTS)
        return complain("cannot tell how many copies %s has started; add --part K/N",
                        launcher.name);
    batch->part = (struct part){launcher.rank, launcher.size};
    return 0;
}

/* Others see the label, and a line of a list may hold secrets anywhere. */
static void choose_label(struct batch *batch)
{
    struct gpulease_request *request = &batch->options->request;
    const struct source *source = &batch->source;
    if (source->is_grid) {
        char **separator = source->grid.words + source->grid.word_count, *kept = *separator;
        *separator = NULL;
        request_default_label(request, source->grid.words);
        *separator = kept;
    }
    if (!*request->label)
        snprintf(request->label, sizeof request->label, "batch %.100s", source->name);
}

static bool is_closed_to_us(const char *path)
{
    return access(path, W_OK) < 0 && errno == EACCES;
}

/* A suffix that tells a/tasks.txt from b/tasks.txt, however either is spelled. It is empty for a
 * list in the current folder. */
static struct word folder_suffix(const struct source *source, const char *path)
{
    bool is_file = !source->is_grid && !source->is_stdin && !text_starts_with(path, "/dev/fd/");
    auto_free char *parent = is_file ? strndup(path, (size_t)(basename(path) - path)) : NULL;
    auto_free char *there = parent && *parent ? realpath(parent, NULL) : NULL;
    auto_free char *here = there ? getcwd(NULL, 0) : NULL;
    if (!here || strcmp(here, there) == 0)
        return (struct word){""};
    /* A project may be moved as a whole. */
    size_t shared = text_starts_with(there, here) ? strlen(here) : 0;
    return word_of("-%08x", (uint32_t)task_table_hash(there + shared));
}

static void choose_folder(struct batch *batch)
{
    const char *given = batch->options->logs, *name = batch->source.name;
    if (given) {
        text_copy(batch->folder, sizeof batch->folder, given);
        return;
    }
    struct word suffix = folder_suffix(&batch->source, *batch->options->operands);
    snprintf(batch->folder, sizeof batch->folder, DEFAULT_LOGS "/%.240s%s", name, suffix.text);
    /* Several users may share the current folder. */
    if (is_closed_to_us(access(batch->folder, F_OK) == 0 ? batch->folder : DEFAULT_LOGS))
        snprintf(batch->folder, sizeof batch->folder, DEFAULT_LOGS "-%s/%.240s%s",
                 user_name(geteuid()).text, name, suffix.text);
}

static void print_lines(const char *text, bool cleans)
{
    static char line[MAX_COMMAND_BYTES + 1], clean[4 * MAX_COMMAND_BYTES + 1];
    for (; *text; text += strlen(line)) {
        text_copy(line, MAX(strcspn(text, "\n"), 1) + 1, text);
        text_clean(clean, sizeof clean, line);
        fputs(cleans && *line != '\n' ? clean : line, stdout);
    }
}

/* Prints them as a list that would do the same. */
static int print_tasks(struct batch *batch)
{
    bool cleans = isatty(STDOUT_FILENO);
    struct task task;
    enum source_result result;
    size_t setup_length = 0;
    int waits_for = 0;
    while ((result = batch_next_task(batch, &task)) == SOURCE_COMMAND) {
        if (task.waits_for > waits_for)
            puts("wait");
        print_lines(task.script + setup_length, cleans);
        puts(task.is_background ? " &" : "");
        setup_length = task.setup_length;
        waits_for = task.waits_for;
    }
    return result == SOURCE_END ? 0 : EXIT_TROUBLE;
}

/* Once the run's own options are known. */
static int settle_options(struct batch *batch)
{
    struct batch_options *options = batch->options;
    struct gpulease_error error;
    options->retries = MAX(options->retries, 0);
    batch->jobs = options->jobs ? options->jobs : default_jobs(&options->request);
    choose_label(batch);
    shell_choose(&batch->source.shell, options->shell);
    if (options->request.late && late_check(&options->request, options->operands, &error) < 0)
        return complain_of(&error);
    return 0;
}

/* Reads all that can be read before anything is written. */
static int prepare(struct batch *batch)
{
    bool whole =
        batch->options->is_dry_run || batch->options->uses_slurm || batch->options->detaches;
    batch->source.is_required = batch->options->resumes && !*batch->options->operands;
    if (source_open(&batch->source, batch->options->operands, whole))
        return EXIT_TROUBLE;
    /* mpirun feeds only the first copy, which would run its part and drop the rest. */
    if (batch->part.count > 1 && !batch->options->part.count &&
        (batch->source.is_stdin || batch->source.is_stream))
        return complain("under srun or mpirun the list must be a file that every copy can read");
    if (!batch->source.is_grid && !batch->source.is_stdin)
        batch->list_path = *batch->options->operands;
    choose_folder(batch);
    if (batch->options->resumes && logs_find(&batch->logs, batch->folder))
        return EXIT_TROUBLE;
    if (batch->logs.run >= 0 && (batch_load_results(batch) || saved_load(batch)))
        return EXIT_TROUBLE;
    if (settle_options(batch) || batch_count_tasks(batch))
        return EXIT_TROUBLE;
    if (batch->options->resumes && batch->logs.run < 0)
        say("%s holds no earlier batch, so every task is still to run", batch->folder);
    return 0;
}

/* As with submit, what could never run is refused before anyone logs out. */
static int check_detached(const struct batch *batch)
{
    struct gpulease_error error;
    if (!batch->options->detaches || batch->options->uses_slurm)
        return 0;
    int result = preflight_check(&batch->options->request, NULL, &error);
    probe_finish();
    return result < 0 ? complain_of(&error) : 0;
}

static int take_signals(struct batch *batch, bool has_slots)
{
    static const int stops[] = {STOP_SIGNALS};
    /* Only slots need SIGCONT; without them it is overwritten. */
    int numbers[LENGTH(stops) + 2] = {SIGCONT}, count = has_slots;
    for (int i = 0; i < LENGTH(stops); i++)
        if (!signal_is_ignored(stops[i]))
            numbers[count++] = stops[i];
    numbers[count] = 0;
    batch->signals = signals_open(numbers, &batch->first_mask);
    return batch->signals < 0 ? complain("cannot take signals: %m") : 0;
}

static int run_tasks(struct batch *batch, bool is_new)
{
    bool is_local = !batch->options->uses_slurm;
    int64_t began_ns = now_ns();
    if (take_signals(batch, is_local))
        return EXIT_TROUBLE;
    int stop_status = is_local ? batch_dispatch(batch) : batch_submit_array(batch);
    bool has_succeeded = !batch->task_table.listed;
    if (!(is_new && is_local && batch->part.count == 1 && logs_remove_if_empty(&batch->logs)))
        has_succeeded = progress_summarize(batch, now_ns() - began_ns);
    else if (!stop_status && has_succeeded)
        say("%s has no task", batch->source.name);
    if (WIFSIGNALED(stop_status))
        exit_as(stop_status);
    return stop_status ? WEXITSTATUS(stop_status) : !has_succeeded;
}

int batch_run(struct batch_options *options)
{
    static struct batch batch;
    batch.options = options;
    batch.logs = LOGS_CLOSED;
    own_job_open();
    if (find_part(&batch))
        return EXIT_TROUBLE;
    if (options->uses_slurm && batch.part.count > 1)
        return complain("--slurm divides the list itself; run it without --part, srun or mpirun");
    if (prepare(&batch))
        return EXIT_TROUBLE;
    if (options->is_dry_run)
        return print_tasks(&batch);
    bool is_new = batch.logs.run < 0;
    if (check_detached(&batch) ||
        logs_enter(&batch.logs, batch.folder, batch.part, options->resumes) || saved_store(&batch))
        return EXIT_TROUBLE;
    return options->detaches ? batch_detach(&batch) : run_tasks(&batch, is_new);
}
