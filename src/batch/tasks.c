#include "batch/tasks.h"

#include "job/say.h"
#include "job/servers.h"

#include <inttypes.h>

/* Lines run side by side, unless the list shows by its use of & which of them may. */
bool batch_must_follow(const struct batch *batch, const struct task *task,
                       const struct task *earlier)
{
    return earlier->number <= task->waits_for ||
           (!earlier->is_background &&
            (batch->source.has_background || earlier->is_file_step || task->is_file_step));
}

/* Parts cannot talk, and may not even run at the same time. */
static bool can_be_divided(struct batch *batch, const struct task *task)
{
    if (task->number == 1)
        batch->foreground = (struct task){0};
    if (task->waits_for ||
        (batch->foreground.number && batch_must_follow(batch, task, &batch->foreground))) {
        complain("%s: line %" PRId64 " must wait for an earlier one, which may be in another part; "
                 "split the list there, and run a batch for each piece",
                 batch->source.name, task->line);
        return false;
    }
    if (!task->is_background)
        batch->foreground = *task;
    return true;
}

static bool stays_in_its_lease(const struct batch *batch, const struct task *task)
{
    struct gpulease_error error;
    if (servers_check((char *[]){"sh", "-c", (char *)task_command(task), NULL}, &error) == 0)
        return true;
    complain("%s: task %d: %s", batch->source.name, task->number, error.message);
    return false;
}

enum source_result batch_next_task(struct batch *batch, struct task *task)
{
    enum source_result result;
    while ((result = source_next(&batch->source, task)) == SOURCE_COMMAND) {
        if ((batch->part.count > 1 || batch->options->uses_slurm) && !can_be_divided(batch, task))
            return SOURCE_FAILED;
        if (!stays_in_its_lease(batch, task))
            return SOURCE_FAILED;
        task->key = task_table_next_key(&batch->task_table, task->script);
        if ((task->number - 1) % batch->part.count != batch->part.index)
            continue;
        task_table_list(&batch->task_table, task->key);
        if (task_table_get(&batch->task_table, task->key).state < TASK_FAILED)
            break;
    }
    return result;
}

int batch_count_tasks(struct batch *batch)
{
    if (batch->source.is_stream)
        return 0;
    struct task task;
    enum source_result result;
    while ((result = batch_next_task(batch, &task)) == SOURCE_COMMAND)
        continue;
    source_rewind(&batch->source);
    task_table_rewind(&batch->task_table);
    return result == SOURCE_END ? 0 : EXIT_TROUBLE;
}

/* Files are read in no particular order, so the most final result counts. */
static void enter_new(const struct result *result, void *context)
{
    struct batch *batch = context;
    int state = ending_state(result->ending);
    if (state > task_table_get(&batch->task_table, result->task.key).state)
        task_table_set(&batch->task_table, result->task.key, state);
}

static void enter_earlier(const struct result *result, void *context)
{
    const struct batch *batch = context;
    if (ending_state(result->ending) >=
        (batch->options->retries_failed ? TASK_SUCCEEDED : TASK_FAILED))
        enter_new(result, context);
}

int batch_load_results(struct batch *batch)
{
    return results_read(&batch->logs, &batch->cursor, enter_earlier, batch);
}

int batch_update_results(struct batch *batch)
{
    return results_read(&batch->logs, &batch->cursor, enter_new, batch);
}
