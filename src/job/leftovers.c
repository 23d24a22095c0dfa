#include "job/leftovers.h"

#include "driver/probe.h"
#include "job/say.h"
#include "lease/held.h"

/* Helpers such as Python's resource tracker end by themselves just after their program. */
#define MOMENT_NS (100 * MILLISECOND)

struct leftovers {
    int count, probes;
    char names[64];
};

static leftovers_observer *observer;
static void *observer_context;

void leftovers_observe(leftovers_observer *new_observer, void *context)
{
    observer = new_observer;
    observer_context = context;
}

static void add_leftover(pid_t pid, void *context)
{
    struct leftovers *leftovers = context;
    if (probe_is_child(pid))
        leftovers->probes++;
    else if (++leftovers->count <= 2)
        text_append(leftovers->names, sizeof leftovers->names, "%s%s (pid %d)",
                    leftovers->count > 1 ? ", " : "", proc_describe(pid).name, pid);
    else if (leftovers->count == 3)
        text_append(leftovers->names, sizeof leftovers->names, ", ...");
}

/* Returns whether the job still has a process. The kernel says so. /proc only supplies the names,
 * and tells the job's processes from our own probe, which can be slow to die. */
static bool find_leftovers(struct keeper *keeper, struct leftovers *leftovers)
{
    *leftovers = (struct leftovers){0};
    if (!workers_reap(keeper_workers(keeper)))
        return false;
    proc_visit_descendants(add_leftover, leftovers);
    if (!leftovers->count)
        text_copy(leftovers->names, sizeof leftovers->names, "a process");
    return leftovers->count || !leftovers->probes;
}

/* Returns whether they are gone. */
static bool outlast(struct keeper *keeper, const struct stepper *stepper,
                    struct leftovers *leftovers, int64_t deadline_ns)
{
    while (find_leftovers(keeper, leftovers)) {
        if (now_ns() >= deadline_ns)
            return false;
        bool goes_on = stepper ? stepper->step(stepper->context, deadline_ns)
                               : keeper_step(keeper, NULL, 0, deadline_ns);
        if (!goes_on && keeper_relay(keeper)->fatal_signal != SIGKILL &&
            (deadline_ns == NEVER || observer))
            workers_terminate(keeper_workers(keeper));
    }
    return true;
}

int leftovers_outlast_and_release(struct keeper *keeper, int status, const struct stepper *stepper)
{
    struct workers *workers = keeper_workers(keeper);
    struct leftovers leftovers;
    if (workers->started && keeper_options(keeper)->kills_leftovers &&
        find_leftovers(keeper, &leftovers))
        workers_terminate(workers);
    /* A process that is stuck in the driver survives even SIGKILL. */
    bool is_ending = workers->kill_ns != NEVER;
    if (!workers->started ||
        outlast(keeper, stepper, &leftovers,
                is_ending ? workers->kill_ns + 2 * SECOND : now_ns() + MOMENT_NS))
        return keeper_release(keeper, status);

    say("the job has left %s running, and the lease lasts until that ends%s", leftovers.names,
        is_ending ? "" : "; --kill-leftovers would end it");
    char note[NOTE_SIZE];
    snprintf(note, sizeof note, "left running: %s", leftovers.names);
    if (keeper_lease(keeper))
        lease_annotate(keeper_lease(keeper), note, 0);
    if (keeper_options(keeper)->mode == KEEPER_FOREGROUND) {
        workers_shed_fds(workers, STDERR_FILENO);
        keeper_dismiss_wrapper(keeper, status);
    }
    if (observer && !outlast(keeper, stepper, &leftovers, now_ns() + SECOND) &&
        keeper_lease(keeper))
        observer(leftovers.names, observer_context);
    outlast(keeper, stepper, &leftovers, NEVER);
    return keeper_release(keeper, status);
}
