/* The helper of helper.h. Its stdin is a channel, whose end dismisses it, and its stdout is the
 * lease's record. With an argument it obtains a promise of so many bytes; with none it resumes the
 * job. It sends one byte when it has started, and another if it has obtained the promise. */
#include "driver/probe.h"
#include "lease/growth.h"
#include "lease/resumer.h"
#include "os/channel.h"
#include "state/parking.h"

#include <sys/prctl.h>

#define PAUSE_NS (50 * MILLISECOND)

static void resume(struct usage_table *table, const struct record *record)
{
    auto_folder struct folder folder = FOLDER_CLOSED;
    struct resumer resumer = {0};
    folder_open(&folder, NULL);
    for (struct pollfd fds[2] = {readable(STDIN_FILENO)};
         !fds[0].revents && is_parked(&table->head->parking);) {
        resumer_step(&resumer, table, &folder, record);
        fds[1] = readable(resumer.lease ? lease_fd(resumer.lease) : -1);
        loop_step(NULL, fds, LENGTH(fds), now_ns() + PAUSE_NS);
    }
    resumer_stop(&resumer);
}

int main(int argc, char **argv)
{
    static struct record record;
    struct usage_table table;
    prctl(PR_SET_NAME, argv[0]);
    if (fork() != 0 || !channel_send(STDIN_FILENO, "", 1))
        _exit(0);
    ssize_t size = pread(STDOUT_FILENO, &record, sizeof record, 0);
    if (size <= 0 || !record_check(&record, (size_t)size) ||
        !usage_table_reopen(&table, STDOUT_FILENO))
        _exit(0);
    /* That descriptor shares the lock by which the job's process counts as alive. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    probe_use_child(NULL);
    if (argc == 1)
        resume(&table, &record);
    else if (growth_obtain(&table, &record, strtoll(argv[1], NULL, 10), STDIN_FILENO))
        channel_send(STDIN_FILENO, "", 1);
    close(STDIN_FILENO);
    probe_finish();
    _exit(0);
}
