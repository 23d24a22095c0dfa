#include "job/late_link.h"

#include "lease/held.h"
#include "policy/visible.h"

#include <inttypes.h>

/* The variables, each ending in a zero byte, and then zeros. */
#define ANSWER_SIZE (2 * UUID_LIST_SIZE + 2048)

static struct word name_of(pid_t pid)
{
    return word_of("gpulease-%" PRIu64 "-%d", proc_pid_namespace(), pid);
}

/* `pid` is 0 if any process will do. */
static bool is_trusted(int fd, pid_t pid)
{
    struct ucred peer = channel_peer(fd);
    return (peer.uid == geteuid() || peer.uid == 0) && (!pid || peer.pid == pid);
}

int link_listen(void)
{
    return channel_listen(name_of(getpid()));
}

int link_accept(int listener)
{
    auto_close int fd = channel_accept(listener);
    return fd >= 0 && is_trusted(fd, 0) ? take_fd(&fd) : -1;
}

int link_connect(pid_t ancestor)
{
    auto_close int fd = channel_connect(name_of(ancestor));
    return fd >= 0 && is_trusted(fd, ancestor) ? take_fd(&fd) : -1;
}

void link_answer(int fd, const struct lease *lease, const struct variables *variables)
{
    char answer[ANSWER_SIZE] = "", *end = answer;
    for (int i = 0; i < variables->count; i++) {
        if (end + strlen(variables->items[i]) + 1 >= answer + sizeof answer)
            return;
        end = stpcpy(end, variables->items[i]) + 1;
    }
    channel_send_fds(fd, answer, sizeof answer, lease ? lease_fds(lease).fds : NULL);
}

bool link_receive(int fd, struct variables *variables)
{
    char answer[ANSWER_SIZE + 2] = "";
    if (channel_receive(fd, answer, ANSWER_SIZE, NULL, 0) != CHANNEL_OK)
        return false;
    for (const char *item = answer; *item; item += strlen(item) + 1)
        variables_put(variables, "%s", item);
    return true;
}

void link_give_up(int fd)
{
    channel_send(fd, "", 1);
}

bool late_is_whole_pool(const char *value)
{
    const char *count = getenv(LATE_VARIABLE);
    return visible_is_pending(value) &&
           (!count || text_count_listed(value) == strtol(count, NULL, 10));
}
