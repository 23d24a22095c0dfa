#include "batch/own_job.h"

#include "detach/store.h"

static struct stored_job job = {.fd = -1};
static int progress_fd = -1;

void own_job_open(void)
{
    auto_store struct store store = STORE_CLOSED;
    uint64_t id = id_parse(getenv(BATCH_VARIABLE));
    unsetenv(BATCH_VARIABLE);
    if (id && store_open(&store, false, NULL) == 0 && stored_open(&store, id, &job, NULL) == 0)
        progress_fd = openat(store.root, stored_progress_name(id).text,
                             O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

void own_job_note_progress(const struct task_table *task_table, int running)
{
    char text[128];
    if (progress_fd < 0)
        return;
    /* The numbers have one width, so that each write replaces all of the last. */
    snprintf(
        text, sizeof text, "{\"tasks\":%10d,\"succeeded\":%10d,\"failed\":%10d,\"running\":%10s}\n",
        task_table->listed, task_table->counts[TASK_SUCCEEDED], task_table_count_failed(task_table),
        running == UNKNOWN ? "null" : word_of("%d", running).text);
    write_at(progress_fd, text, strlen(text), 0);
}

void own_job_follow_changes(struct lease *lease, bool is_new, void *unused)
{
    (void)unused;
    if (job.fd >= 0)
        stored_pass_on_change(&job, lease, is_new);
}
