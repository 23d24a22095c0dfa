#include "rank/rendezvous.h"

#include "base/hash.h"
#include "base/units.h"
#include "os/channel.h"

#include <inttypes.h>

#define RETRY_NS (2 * MILLISECOND)
#define NAME_THE_JOB "give each job a name of its own with --job"

/* The nearest ancestor that is not itself part of a rank, as a wrapper script is. */
static pid_t find_ancestor(const char *variable)
{
    pid_t pid = getppid();
    for (int depth = 0;
         pid && depth < MAX_DEPTH && proc_was_started_with(pid, word_of("%s=", variable).text);
         depth++)
        pid = proc_describe(pid).parent_pid;
    return pid;
}

uint64_t rendezvous_find_launcher(const struct launcher *launcher)
{
    /* The launcher made the other end of this socket. */
    const char *pmi = getenv("PMI_FD");
    int fd;
    pid_t pid =
        pmi && parse_integer("", pmi, 0, INT32_MAX, &fd, NULL) == 0 ? channel_peer(fd).pid : 0;
    if (!pid)
        pid = find_ancestor(launcher->rank_variable);
    return pid ? hash_bytes(proc_pid_namespace(), &pid, sizeof pid) | 1 : 0;
}

int rendezvous_fail_interrupted(const struct rendezvous *rendezvous, struct gpulease_error *error)
{
    return fail(error, GPULEASE_RANKS, "rank %d on this machine was interrupted",
                rendezvous->self.rank);
}

static int sleep_on(const struct rendezvous *rendezvous, struct pollfd *fds, int count,
                    int64_t until_ns, struct gpulease_error *error)
{
    const struct rank_callbacks *callbacks = rendezvous->callbacks;
    loop_step(callbacks->loop, fds, count, until_ns);
    return !callbacks->may_continue || callbacks->may_continue(callbacks->context)
               ? 0
               : rendezvous_fail_interrupted(rendezvous, error);
}

static int fail_peer(const struct rendezvous *rendezvous, int peer, const char *what,
                     struct gpulease_error *error)
{
    struct word who =
        rendezvous->arrivals && peer >= 0 ? word_of("rank %d", peer) : word_of("a rank");
    return fail(error, GPULEASE_RANKS, "%s on this machine %s before the job had its GPUs",
                who.text, what);
}

static int receive(const struct rendezvous *rendezvous, int fd, int peer, int64_t until_ns,
                   struct message *message, struct gpulease_error *error)
{
    enum channel_result result;
    while ((result = channel_receive(fd, message, sizeof *message, NULL, 0)) == CHANNEL_TIMED_OUT) {
        struct pollfd wanted = readable(fd);
        if (now_ns() >= until_ns)
            return fail_peer(rendezvous, peer, "stopped answering", error);
        if (sleep_on(rendezvous, &wanted, 1, until_ns, error) < 0)
            return GPULEASE_RANKS;
    }
    if (result != CHANNEL_OK)
        return fail_peer(rendezvous, peer, "ended", error);
    if (message->kind != MESSAGE_FAILURE)
        return 0;
    *error = message->failure;
    return error->code;
}

int rendezvous_receive(struct rendezvous *rendezvous, int peer, int64_t until_ns,
                       struct message *message, struct gpulease_error *error)
{
    return receive(rendezvous, rendezvous->peers[peer].fd, peer, until_ns, message, error);
}

void rendezvous_send(const struct rendezvous *rendezvous, int peer, const struct message *message)
{
    if (rendezvous->peers[peer].fd >= 0)
        channel_send(rendezvous->peers[peer].fd, message, sizeof *message);
}

void rendezvous_send_all(const struct rendezvous *rendezvous, const struct message *message)
{
    for (int peer = 0; peer < rendezvous->peer_count; peer++)
        rendezvous_send(rendezvous, peer, message);
}

int rendezvous_watch(struct rendezvous *rendezvous, int fd, int64_t until_ns, bool *is_readable,
                     struct gpulease_error *error)
{
    struct pollfd *spare = &rendezvous->peers[rendezvous->peer_count];
    *spare = readable(fd);
    while (!spare->revents && now_ns() < until_ns) {
        if (sleep_on(rendezvous, rendezvous->peers, rendezvous->peer_count + 1, until_ns, error) <
            0)
            return GPULEASE_RANKS;
        for (int peer = 0; peer < rendezvous->peer_count; peer++)
            if (rendezvous->peers[peer].revents)
                return fail_peer(rendezvous, peer, "ended", error);
    }
    *is_readable = spare->revents;
    return 0;
}

static int fail_absent(const struct rendezvous *rendezvous, struct gpulease_error *error)
{
    char ranks[64] = "";
    int count = 0;
    for (int rank = 0; rank < rendezvous->self.size; rank++) {
        if (rendezvous->arrivals[rank].size || ++count > 9)
            continue;
        text_append(ranks, sizeof ranks, "%s%s", count > 1 ? ", " : "",
                    count == 9 ? "..." : word_of("%d", rank).text);
    }
    return fail(error, GPULEASE_RANKS,
                "rank%s %s of the %d on this machine did not arrive within %s; every rank must "
                "call gpulease, and --arrival gives slow ones longer",
                plural(count), ranks, rendezvous->self.size,
                duration_text(rendezvous->timeout_ns).text);
}

static int check_follower(const struct rendezvous *rendezvous, const struct arrival *follower,
                          struct gpulease_error *error)
{
    if (follower->size != rendezvous->self.size || follower->rank < 0 ||
        follower->rank >= follower->size || rendezvous->arrivals[follower->rank].size)
        return fail(error, GPULEASE_RANKS,
                    "rank %d of %d does not fit among the ranks that have arrived; if two jobs "
                    "look alike, " NAME_THE_JOB,
                    follower->rank, follower->size);
    if (follower->options_hash != rendezvous->self.options_hash)
        return fail(error, GPULEASE_INVALID,
                    "ranks %d and %d ask for different things; give all ranks the same options",
                    MIN(follower->rank, rendezvous->self.rank),
                    MAX(follower->rank, rendezvous->self.rank));
    return 0;
}

/* Adds a follower, unless the caller is another user's process. */
static int admit(struct rendezvous *rendezvous, int listener, int64_t until_ns, int *present,
                 struct gpulease_error *error)
{
    auto_close int fd = channel_accept(listener);
    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED)
        return fail(error, GPULEASE_SYSTEM, "cannot let a rank in: %m; see `ulimit -a`");
    if (fd < 0 || channel_peer(fd).uid != geteuid())
        return 0;
    struct message message;
    int result = receive(rendezvous, fd, -1, until_ns, &message, error);
    if (result == 0)
        result = check_follower(rendezvous, &message.arrival, error);
    if (result < 0) {
        message = (struct message){MESSAGE_FAILURE, .failure = *error};
        channel_send(fd, &message, sizeof message);
        return result;
    }
    rendezvous->arrivals[message.arrival.rank] = message.arrival;
    rendezvous->peers[message.arrival.rank].fd = take_fd(&fd);
    ++*present;
    return 0;
}

static int become_leader(struct rendezvous *rendezvous, int listener, int64_t until_ns,
                         struct gpulease_error *error)
{
    int size = rendezvous->self.size;
    rendezvous->arrivals = calloc((size_t)size, sizeof *rendezvous->arrivals);
    if (!rendezvous->arrivals)
        return fail_memory(error);
    rendezvous->arrivals[rendezvous->self.rank] = rendezvous->self;
    while (rendezvous->peer_count < size)
        rendezvous->peers[rendezvous->peer_count++] = readable(-1);
    for (int present = 1; present < size;) {
        bool has_caller;
        int result = rendezvous_watch(rendezvous, listener, until_ns, &has_caller, error);
        if (result == 0)
            result = has_caller ? admit(rendezvous, listener, until_ns, &present, error)
                                : fail_absent(rendezvous, error);
        if (result < 0)
            return result;
    }
    return 0;
}

static int become_follower(struct rendezvous *rendezvous, int *fd, struct gpulease_error *error)
{
    if (channel_peer(*fd).uid != geteuid())
        return fail(error, GPULEASE_RANKS,
                    "another user has taken the place where this job's ranks meet; " NAME_THE_JOB);
    rendezvous->peers[rendezvous->peer_count++] = readable(take_fd(fd));
    rendezvous_send_all(rendezvous,
                        &(struct message){MESSAGE_ARRIVAL, .arrival = rendezvous->self});
    return 0;
}

int rendezvous_open(struct rendezvous *rendezvous, struct gpulease_error *error)
{
    int64_t until_ns = now_ns() + rendezvous->timeout_ns;
    if (rendezvous->self.size == 1)
        return become_leader(rendezvous, -1, until_ns, error);
    struct word name =
        word_of("gpulease-%u-%016" PRIx64, geteuid(), hash_text(rendezvous->job, folder_path()));
    /* A leader may have bound the name and not be listening yet. */
    do {
        auto_close int fd = channel_listen(name);
        if (fd >= 0)
            return become_leader(rendezvous, fd, until_ns, error);
        if (errno != EADDRINUSE)
            return fail(error, GPULEASE_SYSTEM, "cannot make a socket for the ranks: %m");
        fd = channel_connect(name);
        if (fd >= 0)
            return become_follower(rendezvous, &fd, error);
        if (sleep_on(rendezvous, NULL, 0, now_ns() + RETRY_NS, error) < 0)
            return GPULEASE_RANKS;
    } while (now_ns() < until_ns);
    return fail(error, GPULEASE_RANKS, "nobody answers where this job's ranks meet; " NAME_THE_JOB);
}

void rendezvous_close(struct rendezvous *rendezvous)
{
    while (rendezvous->peer_count)
        close_fd(&rendezvous->peers[--rendezvous->peer_count].fd);
    free(rendezvous->arrivals);
    rendezvous->arrivals = NULL;
}
