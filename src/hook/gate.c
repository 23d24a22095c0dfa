#include "hook/gate.h"

#include "base/clock.h"
#include "base/text.h"
#include "hook/activity.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>

#define LOOK_NS (5 * MILLISECOND)

static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_mutex_t handles_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct rm_handles present;
static _Atomic uint32_t former_client;

static const int faults[] = {SIGSEGV, SIGBUS};
static struct sigaction program_actions[LENGTH(faults)];
static atomic_bool is_closed;
static pid_t closed_in;

void gate_note_handles(struct rm_handles handles)
{
    pthread_mutex_lock(&handles_mutex);
    /* A restore keeps these two numbers. Clients with others are the driver's own, and pass. */
    if (!present.client ||
        (handles.device == present.device && handles.subdevice == present.subdevice)) {
        former_client = present.client;
        present = handles;
    }
    pthread_mutex_unlock(&handles_mutex);
}

struct rm_handles gate_handles(void)
{
    pthread_mutex_lock(&handles_mutex);
    struct rm_handles handles = present;
    pthread_mutex_unlock(&handles_mutex);
    return handles;
}

static bool is_drivers_thread(void)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return activity_is_ignored() || text_starts_with(name, "cuda-Evt");
}

/* Returning repeats the instruction. By then the page is back; or else the fault was the program's
 * own, and goes to its own handler. */
static void wait_at_fault(int number, siginfo_t *info, void *context)
{
    int cause = errno;
    (void)context;
    /* Nothing would ever open the gate for a forked child. */
    bool waits = getpid() == closed_in && !is_drivers_thread();
    if (waits)
        activity_note();
    else
        sigaction(number, &program_actions[number == faults[1]], NULL);
    struct timespec pause = to_timespec(LOOK_NS);
    while (is_closed && waits)
        nanosleep(&pause, NULL);
    /* One that was sent, as by kill, would not come again by itself. */
    if (info->si_code <= 0)
        raise(number);
    errno = cause;
}

void gate_close(void)
{
    struct sigaction action = {.sa_sigaction = wait_at_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    pthread_rwlock_wrlock(&gate);
    closed_in = getpid();
    is_closed = true;
    for (int i = 0; i < LENGTH(faults); i++)
        sigaction(faults[i], &action, &program_actions[i]);
}

void gate_open(void)
{
    struct sigaction action;
    for (int i = 0; i < LENGTH(faults); i++)
        if (sigaction(faults[i], NULL, &action) == 0 && action.sa_sigaction == wait_at_fault)
            sigaction(faults[i], &program_actions[i], NULL);
    is_closed = false;
    pthread_rwlock_unlock(&gate);
}

int gate_pass(struct call *call, struct rm_control *query,
              int (*make)(const struct call *call, struct rm_control *query))
{
    if (pthread_rwlock_tryrdlock(&gate) != 0) {
        if (is_drivers_thread())
            return make(call, query);
        activity_note();
        pthread_rwlock_rdlock(&gate);
    }
    /* A call that began before the restore still has the old handles. */
    if (call->fd < 0 || (former_client && query->client == former_client)) {
        struct rm_handles now = gate_handles();
        call->fd = now.fd;
        query->handle = query->handle == query->client ? now.client : query->handle;
        query->client = now.client;
    }
    int result = make(call, query), cause = errno;
    pthread_rwlock_unlock(&gate);
    errno = cause;
    return result;
}
