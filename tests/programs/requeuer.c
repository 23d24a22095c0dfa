/* Takes a lease, and gives it up and asks again for each line of input. Prints each state. */
#include "lease/lease.h"
#include "os/loop.h"

static int report_until_held(struct lease *lease)
{
    int result = 0;
    if (lease_state(lease) == LEASE_WAITING)
        dprintf(STDOUT_FILENO, "waiting %s\n", lease_id(lease));
    while (result == 0 && lease_state(lease) == LEASE_WAITING) {
        loop_wait(NULL, readable(lease_fd(lease)), NEVER);
        result = lease_poll(lease, NULL);
    }
    lease_settle(lease);
    if (result == 0)
        dprintf(STDOUT_FILENO, "held %s\n", lease_id(lease));
    return result;
}

int main(void)
{
    struct gpulease_request request;
    struct lease *lease;
    request_init(&request);
    int result = lease_ask(&request, (struct lease_options){FOR_JOB}, &lease, NULL);
    while (result == 0 && (result = report_until_held(lease)) == 0 && getchar() != EOF)
        result = lease_requeue(lease, NULL);
    lease_end(lease, NULL);
    return result < 0;
}
