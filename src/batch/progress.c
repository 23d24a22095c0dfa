#include "batch/progress.h"

#include "base/units.h"
#include "batch/own_job.h"
#include "job/say.h"

#include <sys/ioctl.h>
#include <sys/wait.h>

#define REDRAW_NS (200 * MILLISECOND)
#define WIDEST_BAR 30
#define MOST_FAILURES 10

static int count_ended(const struct task_table *task_table)
{
    return task_table->listed - task_table->counts[TASK_UNFINISHED];
}

void progress_begin(struct progress *progress, const struct batch *batch)
{
    const char *terminal = getenv("TERM");
    bool is_typed = batch->source.is_stream && isatty(batch->source.fd);
    *progress = (struct progress){
        batch,
        .is_wanted = isatty(STDERR_FILENO) && !batch->options->is_quiet && !is_typed &&
                     batch->part.count == 1 && !(terminal && strcmp(terminal, "dumb") == 0),
        .ended_before = count_ended(&batch->task_table),
        .began_ns = now_ns(),
    };
}

static void describe(const struct progress *progress, int running, char *text, size_t size)
{
    const struct task_table *task_table = &progress->batch->task_table;
    bool has_total = !progress->batch->source.is_stream;
    int ended = count_ended(task_table), ended_now = ended - progress->ended_before;
    snprintf(text, size, has_total ? "%d/%d" : "%d ended", ended, task_table->listed);
    if (task_table_count_failed(task_table))
        text_append(text, size, ", %d failed", task_table_count_failed(task_table));
    if (running != UNKNOWN)
        text_append(text, size, ", %d running", running);
    if (has_total && ended_now > 0) {
        double each_ns = (double)(now_ns() - progress->began_ns) / ended_now;
        double left_ns = MIN(each_ns * (task_table->listed - ended) + SECOND, (double)(9999 * DAY));
        text_append(text, size, ", %s left",
                    duration_text((int64_t)left_ns / SECOND * SECOND).text);
    }
}

static void draw(const struct progress *progress, int running)
{
    const struct task_table *task_table = &progress->batch->task_table;
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    /* A line that fills the last column wraps on some terminals. */
    int columns = (window.ws_col ? window.ws_col : 80) - 1;
    int width = progress->batch->source.is_stream ? 0 : MIN(WIDEST_BAR, columns / 4);
    int filled = (int)((int64_t)width * count_ended(task_table) / MAX(task_table->listed, 1));
    char line[160] = "", figures[96];
    for (int i = 0; i < width; i++)
        text_append(line, sizeof line, "%s%c%s", i ? "" : "[", i < filled ? '#' : '.',
                    i + 1 < width ? "" : "] ");
    describe(progress, running, figures, sizeof figures);
    text_append(line, sizeof line, "%s", figures);
    /* The cursor goes back, so that a slot's message replaces the bar rather than follows it. */
    dprintf(STDERR_FILENO, "\r%.*s\033[K\r", columns, line);
}

int64_t progress_show(struct progress *progress, int running)
{
    own_job_note_progress(&progress->batch->task_table, running);
    /* Until a task has its lease, the first may be saying why it waits. */
    bool has_begun = progress->next_ns || running ||
                     count_ended(&progress->batch->task_table) > progress->ended_before;
    if (!progress->is_wanted || !has_begun)
        return NEVER;
    if (now_ns() >= progress->next_ns) {
        /* A batch in the background must not draw over the prompt. */
        pid_t foreground = tcgetpgrp(STDERR_FILENO);
        progress->is_drawn = foreground < 0 || foreground == getpgrp();
        if (progress->is_drawn)
            draw(progress, running);
        progress->next_ns = now_ns() + REDRAW_NS;
    }
    return progress->next_ns;
}

void progress_erase(struct progress *progress)
{
    if (progress->is_drawn)
        dprintf(STDERR_FILENO, "\r\033[K");
    progress->is_drawn = false;
}

struct failures {
    const struct task_table *task_table;
    int count;
    struct failure {
        struct result result;
        struct word command;
    } items[MOST_FAILURES];
};

static void note_failure(const struct result *result, void *context)
{
    struct failures *failures = context;
    struct task_table_entry entry = task_table_get(failures->task_table, result->task.key);
    int state = ending_state(result->ending);
    if (!entry.is_listed || entry.state != state || !task_has_failed(state))
        return;
    int at = 0;
    while (at < failures->count && failures->items[at].result.task.key != result->task.key)
        at++;
    if (at == MOST_FAILURES)
        return;
    failures->count = MAX(failures->count, at + 1);
    struct word *command = &failures->items[at].command;
    failures->items[at].result = *result;
    text_clean(command->text, sizeof command->text - strlen("..."), task_command(&result->task));
    if (strlen(command->text) < strlen(task_command(&result->task)))
        text_append(command->text, sizeof command->text, "...");
}

static int compare_failures(const void *left, const void *right)
{
    const struct failure *a = left, *b = right;
    return COMPARE(a->result.task.number, b->result.task.number);
}

static struct word describe_ending(const struct result *result)
{
    if (result->ending == ENDING_TIMED_OUT)
        return word_of("ran out of time");
    if (result->ending == ENDING_CANCELLED)
        return word_of("was cancelled");
    if (WIFSIGNALED(result->status))
        return word_of("died of signal %d", WTERMSIG(result->status));
    return word_of("exited with %d", WEXITSTATUS(result->status));
}

static void list_failures(const struct batch *batch)
{
    struct failures failures = {&batch->task_table};
    struct results_cursor cursor = {0};
    results_read(&batch->logs, &cursor, note_failure, &failures);
    free(cursor.files);
    qsort(failures.items, (size_t)failures.count, sizeof *failures.items, compare_failures);
    for (int i = 0; i < failures.count; i++) {
        const struct result *result = &failures.items[i].result;
        complain("task %d %s: %s (%s/%s)", result->task.number, describe_ending(result).text,
                 failures.items[i].command.text, batch->logs.path, result->log.text);
    }
    if (task_table_count_failed(&batch->task_table) > failures.count)
        complain("and %d more", task_table_count_failed(&batch->task_table) - failures.count);
}

static void suggest_sharing(const struct batch *batch)
{
    if (!batch->options->request.terms.share && batch->measured_tasks > 1 &&
        3 * batch->peak_bytes <= batch->card_bytes)
        say("no task used more than %s, %d%% of its GPU; with --vram auto they would share the "
            "GPUs",
            size_text(batch->peak_bytes).text,
            (int)howmany(100 * batch->peak_bytes, batch->card_bytes));
}

bool progress_summarize(const struct batch *batch, int64_t elapsed_ns)
{
    const struct task_table *task_table = &batch->task_table;
    int failed = task_table_count_failed(task_table),
        unfinished = task_table->counts[TASK_UNFINISHED];
    char text[256] = "";
    own_job_note_progress(task_table, 0);
    if (batch->part.count > 1)
        text_append(text, sizeof text, "part %d of %d: ", batch->part.index + 1, batch->part.count);
    text_append(text, sizeof text, "%d of %d task%s succeeded", task_table->counts[TASK_SUCCEEDED],
                task_table->listed, plural(task_table->listed));
    if (failed) {
        list_failures(batch);
        text_append(text, sizeof text, ", %d failed", failed);
    }
    if (unfinished)
        text_append(text, sizeof text, ", %d left for --resume", unfinished);
    text_append(text, sizeof text, " (%s)", duration_text(elapsed_ns).text);
    if (failed || unfinished)
        complain("%s; logs in %s", text, batch->logs.path);
    else
        say("%s; logs in %s", text, batch->logs.path);
    suggest_sharing(batch);
    return !failed && !unfinished;
}
