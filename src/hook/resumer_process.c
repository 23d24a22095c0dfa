#include "hook/resumer_process.h"

#include "base/clock.h"
#include "os/channel.h"
#include "os/child.h"

#include <sys/wait.h>

#define RESTART_NS (500 * MILLISECOND)
#define LONGEST_TRIAL_NS (5 * SECOND)

EMBED_PROGRAM(resumer_program, RESUMER_PROGRAM);

static int channel = -1;
static int64_t restart_ns;

/* Returns the channel, or -1. `record_fd` is -1 for a trial. */
static int start(int record_fd, const struct variables *variables)
{
    auto_close int near = -1, far = -1, null = open("/dev/null", O_RDWR | O_CLOEXEC);
    pid_t pid;
    if (!channel_pair(&near, &far) ||
        child_start_embedded(
            resumer_program, resumer_program_end,
            (struct child_options){.argv = (char *[]){"gpu-resumer", NULL},
                                   .variables = variables,
                                   .stdio = (int[]){far, record_fd < 0 ? null : record_fd, null}},
            &pid) != CHILD_STARTED)
        return -1;
    /* It forks and leaves at once, so that the program has no child that it does not know. */
    waitpid(pid, NULL, 0);
    return take_fd(&near);
}

bool resumer_process_can_start(void)
{
    char greeting;
    auto_close int trial = start(-1, NULL);
    return trial >= 0 &&
           channel_receive(trial, &greeting, 1, NULL, now_ns() + LONGEST_TRIAL_NS) == CHANNEL_OK;
}

void resumer_process_keep(const struct folder *folder, const struct usage_table *table)
{
    char greeting;
    if (channel >= 0 && channel_receive(channel, &greeting, 1, NULL, 0) != CHANNEL_CLOSED)
        return;
    close_fd(&channel);
    if (now_ns() < restart_ns)
        return;
    auto_variables struct variables variables = {0};
    variables_set(&variables, "GPULEASE_DIR", folder->path);
    channel = start(table->fd, &variables);
    restart_ns = now_ns() + RESTART_NS;
}

void resumer_process_dismiss(void)
{
    close_fd(&channel);
    restart_ns = 0;
}
