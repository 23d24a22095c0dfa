#include "hook/helper.h"

#include "os/channel.h"
#include "os/child.h"

#include <inttypes.h>
#include <sys/wait.h>

#define RESTART_NS (500 * MILLISECOND)
#define LONGEST_TRIAL_NS (5 * SECOND)

EMBED_PROGRAM(helper_program, HELPER_PROGRAM);

static int channel = -1;
static int64_t restart_ns;

/* Returns the channel, or -1. With no table it is only a trial. */
static int start(char *const *argv, const struct folder *folder, const struct usage_table *table)
{
    auto_variables struct variables variables = {0};
    if (folder)
        variables_set(&variables, "GPULEASE_DIR", folder->path);
    auto_close int near = -1, far = -1, null = open("/dev/null", O_RDWR | O_CLOEXEC);
    pid_t pid;
    if (!channel_pair(&near, &far) ||
        child_start_embedded(
            helper_program, helper_program_end,
            (struct child_options){.argv = argv,
                                   .variables = &variables,
                                   .stdio = (int[]){far, table ? table->fd : null, null}},
            &pid) != CHILD_STARTED)
        return -1;
    /* It forks and leaves at once, so that the program has no child that it does not know. */
    waitpid(pid, NULL, 0);
    return take_fd(&near);
}

bool helper_can_start(void)
{
    char greeting;
    auto_close int trial = start((char *[]){"gpu-resumer", NULL}, NULL, NULL);
    return trial >= 0 &&
           channel_receive(trial, &greeting, 1, NULL, now_ns() + LONGEST_TRIAL_NS) == CHANNEL_OK;
}

void helper_keep_resumer(const struct folder *folder, const struct usage_table *table)
{
    char greeting;
    if (channel >= 0 && channel_receive(channel, &greeting, 1, NULL, 0) != CHANNEL_CLOSED)
        return;
    close_fd(&channel);
    if (now_ns() < restart_ns)
        return;
    channel = start((char *[]){"gpu-resumer", NULL}, folder, table);
    restart_ns = now_ns() + RESTART_NS;
}

void helper_dismiss_resumer(void)
{
    close_fd(&channel);
    restart_ns = 0;
}

bool helper_grow(const struct folder *folder, const struct usage_table *table, int64_t bytes)
{
    char sign;
    struct word wanted = word_of("%" PRId64, bytes);
    auto_close int grower = start((char *[]){"gpu-grower", wanted.text, NULL}, folder, table);
    bool has_started = grower >= 0 && channel_receive(grower, &sign, 1, NULL, NEVER) == CHANNEL_OK;
    return has_started && channel_receive(grower, &sign, 1, NULL, NEVER) == CHANNEL_OK;
}
