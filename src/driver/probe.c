#include "driver/probe.h"

#include "base/units.h"
#include "driver/cuda.h"
#include "driver/nvml.h"
#include "os/channel.h"
#include "os/child.h"
#include "os/file.h"

#include <pthread.h>
#include <sys/prctl.h>

#define LINGER_NS (3 * SECOND)

struct question {
    struct reading_options options;
    int64_t gpu_count; /* of an earlier reading, whose GPUs follow */
};

struct answer {
    int64_t size; /* of the reading that follows; 0 if there is an error instead */
    struct gpulease_error error;
};

static struct {
    pthread_mutex_t mutex;
    int channel;
    int64_t asked_ns; /* when the unanswered question was put; 0 if there is none */
    bool uses_child;
    struct loop *loop;
    pid_t *children; /* not yet reaped: the probe is the last, and the rest are slow to die */
    int child_count;
} probe = {.mutex = PTHREAD_MUTEX_INITIALIZER, .channel = -1};

static void *serve(void *argument)
{
    auto_close int channel = (int)(intptr_t)argument;
    struct nvml nvml = {0};
    struct question question;
    struct gpu gpus[MAX_GPUS];
    while (
        !channel_receive(channel, &question, sizeof question, NULL, now_ns() + LINGER_NS) &&
        !channel_receive(channel, gpus, (size_t)question.gpu_count * sizeof *gpus, NULL, NEVER)) {
        struct answer answer = {0};
        auto_free struct reading *reading = NULL;
        struct machine earlier = {(int)question.gpu_count, gpus};
        if (nvml_read(&nvml, &earlier, question.options, &reading, &answer.error) == 0)
            answer.size = (int64_t)reading_size(reading);
        if (!channel_send(channel, &answer, sizeof answer) ||
            !channel_send(channel, reading, (size_t)answer.size))
            break;
    }
    nvml_stop(&nvml);
    /* A forked child may hold a copy of the descriptor, which would hide a mere close. */
    shutdown(channel, SHUT_RDWR);
    return NULL;
}

/* NVML does not survive a fork, and neither does the thread. */
static void forget_parent(void)
{
    pthread_mutex_init(&probe.mutex, NULL);
    close_fd(&probe.channel);
    probe.child_count = 0;
    probe.asked_ns = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

// NOLINTBEGIN(performance-no-int-to-ptr): a thread's argument is a pointer
static bool start_child(void)
{
    pid_t parent = getpid();
    pid_t pid =
        grow(&probe.children, probe.child_count, sizeof pid) ? child_fork(&probe.channel) : -1;
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* A parent that has died already sends no signal. Across PID namespaces it shows as 0. */
        if (getppid() != parent && getppid() != 0)
            _exit(0);
        prctl(PR_SET_NAME, "gpu-probe");
        /* If it hung with a copy of a lease's lock, the lease would never end. */
        close_all_fds_but(&probe.channel, 1);
        serve((void *)(intptr_t)probe.channel);
        _exit(0);
    }
    if (pid > 0)
        probe.children[probe.child_count++] = pid;
    return pid > 0;
}

static bool start_thread(void)
{
    int far;
    if (channel_pair(&probe.channel, &far) && thread_start(serve, (void *)(intptr_t)far))
        return true;
    close_fd(&probe.channel);
    close_fd(&far);
    return false;
}
// NOLINTEND(performance-no-int-to-ptr)

static void stop(int64_t timeout_ns)
{
    close_fd(&probe.channel);
    probe.asked_ns = 0;
    while (probe.child_count && child_kill(probe.children[probe.child_count - 1], timeout_ns))
        probe.child_count--;
}

static bool ask(const struct machine *earlier, struct reading_options options)
{
    if (probe.channel < 0 && !(probe.uses_child ? start_child() : start_thread()))
        return false;
    probe.asked_ns = now_ns();
    /* If the probe has left, the wait for its answer finds that out. */
    channel_send(probe.channel, &(struct question){options, earlier->count},
                 sizeof(struct question));
    channel_send(probe.channel, earlier->gpus, (size_t)earlier->count * sizeof *earlier->gpus);
    return true;
}

static enum channel_result receive_answer(int64_t deadline_ns, struct answer *answer,
                                          struct reading **reading)
{
    enum channel_result result =
        channel_receive(probe.channel, answer, sizeof *answer, probe.loop, deadline_ns);
    if (result != CHANNEL_OK)
        return result;
    probe.asked_ns = 0;
    if (!answer->size)
        return CHANNEL_OK;
    *reading = malloc((size_t)answer->size);
    return *reading && !channel_receive(probe.channel, *reading, (size_t)answer->size, NULL,
                                        MAX(deadline_ns, now_ns() + SECOND))
               ? CHANNEL_OK
               : CHANNEL_CLOSED;
}

static int exchange(const struct machine *earlier, struct reading_options options,
                    struct reading **reading, struct gpulease_error *error)
{
    /* More than one round is needed if the probe has just left, or owes an older answer. */
    for (int round = 0; round < 3; round++) {
        bool is_current = !probe.asked_ns;
        if (is_current && !ask(earlier, options))
            return fail(error, GPULEASE_SYSTEM, "cannot start the reader of the driver: %m");
        struct answer answer;
        auto_free struct reading *received = NULL;
        switch (receive_answer(probe.asked_ns + options.timeout_ns, &answer, &received)) {
        case CHANNEL_INTERRUPTED:
            return fail(error, ERROR_INTERRUPTED, "interrupted");
        case CHANNEL_TIMED_OUT:
            /* A hung thread cannot be ended, so the next caller waits for the same one. */
            if (probe.uses_child)
                stop(0);
            else
                probe.asked_ns = now_ns();
            return fail(error, GPULEASE_DRIVER,
                        "the NVIDIA driver has not answered for %s; look for Xid errors in dmesg, "
                        "or raise driver_timeout in the settings",
                        duration_text(options.timeout_ns).text);
        case CHANNEL_CLOSED:
            stop(10 * MILLISECOND);
            break;
        case CHANNEL_OK:
            if (!is_current)
                break;
            if (!received)
                return fail(error, answer.error.code, "%s", answer.error.message);
            *reading = received;
            received = NULL;
            return 0;
        }
    }
    return fail(error, GPULEASE_DRIVER,
                "NVML crashed while it was read; see whether nvidia-smi works");
}

int probe_read(const struct reading *earlier, struct reading_options options,
               struct reading **reading, struct gpulease_error *error)
{
    static struct nvml own_nvml;
    struct machine known =
        earlier ? reading_machine((struct reading *)earlier) : (struct machine){0};
    if (cuda_is_starting())
        return nvml_read(&own_nvml, &known, options, reading, error);
    pthread_mutex_lock(&probe.mutex);
    int result = exchange(&known, options, reading, error);
    pthread_mutex_unlock(&probe.mutex);
    return result;
}

void probe_use_child(struct loop *loop)
{
    probe.uses_child = true;
    probe.loop = loop;
}

void probe_stop(void)
{
    stop(0);
}

void probe_finish(void)
{
    stop(100 * MILLISECOND);
}

bool probe_is_child(pid_t pid)
{
    for (int i = 0; i < probe.child_count; i++)
        if (probe.children[i] == pid)
            return true;
    return false;
}

void probe_note_reaped(pid_t pid)
{
    int kept = 0;
    for (int i = 0; i < probe.child_count; i++)
        if (probe.children[i] != pid)
            probe.children[kept++] = probe.children[i];
    probe.child_count = kept;
}
