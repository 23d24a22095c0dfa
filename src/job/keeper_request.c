/* What a keeper does until it has its lease. */
#include "driver/probe.h"
#include "job/internal.h"
#include "job/say.h"
#include "lease/preflight.h"
#include "lease/trouble.h"
#include "os/signals.h"

void keeper_refuse(struct keeper *keeper, const struct gpulease_error *error)
{
    keeper_withdraw(keeper);
    keeper->result.error = *error;
    keeper->state = KEEPER_REFUSED;
}

/* Takes the state that follows from a call on the lease. */
static void follow_lease(struct keeper *keeper, int result, const struct gpulease_error *error)
{
    if (result < 0 && result != ERROR_INTERRUPTED)
        keeper_refuse(keeper, error);
    else if (lease_state(keeper->lease) == LEASE_HELD)
        keeper_adopt(keeper, keeper->lease);
    else
        keeper->state = keeper->lease ? KEEPER_WAITING : KEEPER_IDLE;
}

void keeper_ask(struct keeper *keeper, const struct gpulease_request *request)
{
    struct gpulease_error error;
    struct lease_options options = {FOR_JOB, .is_accepted = keeper->options.is_accepted};
    int result;
    struct gpulease_request own = *request;
    own.can_rerun = keeper->options.mode == KEEPER_DETACHED || keeper->options.mode == KEEPER_SLOT;
    own.no_hook |= keeper->options.mode == KEEPER_HOLD && own.grows;
    if (own.grows && keeper->outgrown_bytes) {
        own.terms.vram_bytes = keeper->outgrown_bytes;
        own.is_sized = true;
    }
    do
        result = lease_ask(&own, options, &keeper->lease, &error);
    while (result == ERROR_INTERRUPTED && !keeper->relay.fatal_signal);
    keeper->options.is_accepted |= result == 0;
    if (result == 0 && lease_warning(keeper->lease))
        say("%s", lease_warning(keeper->lease));
    if (result == 0)
        keeper_call_on_check(keeper, true);
    keeper->said = SAID_NOTHING;
    follow_lease(keeper, result, &error);
}

/* Work that nobody watches says this even where it is otherwise quiet, since `status` may fail
 * for the same reason. */
static void say_trouble(const struct keeper *keeper, const char *what, const char *reason)
{
    if (keeper->wrapper_stderr >= 0)
        dprintf(keeper->wrapper_stderr, "gpulease: %s: %s\n", what, reason);
    else if (keeper->options.mode == KEEPER_DETACHED)
        complain("%s: %s", what, reason);
    else
        say("%s: %s", what, reason);
}

bool keeper_wait_out(struct keeper *keeper, const char *reason, int attempt)
{
    if (attempt == 0)
        say_trouble(keeper, "waiting", reason);
    keeper_step(keeper, NULL, 0, now_ns() + TROUBLE_RETRY_NS);
    return !keeper->relay.fatal_signal && keeper->state != KEEPER_ENDING;
}

bool keeper_preflight(struct keeper *keeper, const struct gpulease_request *request,
                      struct variables *variables)
{
    struct gpulease_error error;
    bool is_accepted = keeper->options.is_accepted;
    int64_t began_ns = now_ns();
    int result, attempt = 0;
    do {
        result =
            (is_accepted ? preflight_check_again : preflight_check)(request, variables, &error);
        probe_stop();
    } while (is_accepted && trouble_may_pass(result) && now_ns() - began_ns < request->wait_ns &&
             keeper_wait_out(keeper, error.message, attempt++));
    keeper->options.is_accepted |= result == 0;
    follow_lease(keeper, keeper->relay.fatal_signal ? ERROR_INTERRUPTED : result, &error);
    return result == 0;
}

void keeper_poll_lease(struct keeper *keeper)
{
    struct gpulease_error error;
    /* Ctrl-Z stops only the wrapper. Leaving the wakeup unanswered makes others pass this waiter.
     */
    if (keeper->relay.wrapper >= 0 && proc_is_stopped(getppid())) {
        keeper->state = KEEPER_PAUSED;
        lease_stand_aside(keeper->lease);
    } else {
        keeper_call_on_check(keeper, false);
        follow_lease(keeper, lease_poll(keeper->lease, &error), &error);
    }
}

void keeper_say_why_it_waits(struct keeper *keeper)
{
    const struct wait_status *status = lease_wait_status(keeper->lease);
    if (keeper->said == SAID_NOTHING || (keeper->said == SAID_REASON && status->is_error)) {
        struct word what = word_of("waiting as %s", lease_id(keeper->lease));
        if (status->is_error)
            say_trouble(keeper, what.text, status->reason);
        else
            say("%s: %s", what.text, status->reason);
        /* Only the front of the queue keeps NVML attached. */
        if (!status->polls)
            probe_stop();
    }
    keeper->said = status->is_error ? SAID_ERROR : SAID_REASON;
}

int keeper_wait(struct keeper *keeper)
{
    while (keeper_is_waiting(keeper) && !keeper->relay.fatal_signal)
        keeper_step(keeper, NULL, 0, NEVER);
    if (keeper->relay.fatal_signal)
        return status_of_signal(keeper->relay.fatal_signal);
    return keeper->state == KEEPER_REFUSED ? status_of_exit(complain_of(&keeper->result.error)) : 0;
}
