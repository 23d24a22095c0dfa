/* The helper that asks for a parked job's GPU (resumer_process.h). Its stdin is a channel, whose
 * end dismisses it, and its stdout is the parked lease's record. */
#include "driver/probe.h"
#include "lease/resumer.h"
#include "os/channel.h"
#include "state/parking.h"

#include <sys/prctl.h>

#define PAUSE_NS (50 * MILLISECOND)

int main(void)
{
    static struct record record;
    struct folder folder = FOLDER_CLOSED;
    struct usage_table table;
    struct resumer resumer = {0};
    prctl(PR_SET_NAME, "gpu-resumer");
    if (fork() != 0 || !channel_send(STDIN_FILENO, "", 1))
        _exit(0);
    ssize_t size = pread(STDOUT_FILENO, &record, sizeof record, 0);
    if (size <= 0 || !record_check(&record, (size_t)size) ||
        !usage_table_reopen(&table, STDOUT_FILENO))
        _exit(0);
    /* That descriptor shares the lock by which the parked process counts as alive. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    folder_open(&folder, NULL);
    probe_use_child(NULL);
    for (struct pollfd fds[2] = {readable(STDIN_FILENO)};
         !fds[0].revents && is_parked(&table.head->parking);) {
        resumer_step(&resumer, &table, &folder, &record);
        fds[1] = readable(resumer.lease ? lease_fd(resumer.lease) : -1);
        loop_step(NULL, fds, LENGTH(fds), now_ns() + PAUSE_NS);
    }
    resumer_stop(&resumer);
    probe_finish();
    _exit(0);
}
