#include "batch/tally_file.h"

#include "detach/store.h"
#include "os/file.h"

static int fd = -1;

void tally_file_open(void)
{
    const char *path = getenv(PROGRESS_VARIABLE);
    fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    unsetenv(PROGRESS_VARIABLE);
}

void tally_file_update(const struct task_table *task_table, int running)
{
    char text[128];
    if (fd < 0)
        return;
    /* The numbers have one width, so that each write replaces all of the last. */
    snprintf(text, sizeof text,
             "{\"tasks\":%10d,\"succeeded\":%10d,\"failed\":%10d,\"running\":%10s}\n",
             task_table->listed, task_table->counts[TASK_SUCCEEDED],
             task_table->counts[TASK_FAILED] + task_table->counts[TASK_KILLED],
             running == UNKNOWN ? "null" : word_of("%d", running).text);
    write_at(fd, text, strlen(text), 0);
}
