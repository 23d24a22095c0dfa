#include "lease/park.h"

#include "base/units.h"
#include "lease/control.h"
#include "lease/parkable.h"

/* A keeper answers within a second, even where it cannot be woken. */
#define LONGEST_SILENCE_NS (6 * SECOND)
#define LOOK_US 2000

static int open_own(const struct folder *folder, uint64_t id, struct control *control,
                    struct gpulease_error *error)
{
    *control = control_open(folder, id);
    if (control->recipient == RECIPIENT_NONE)
        return fail(error, GPULEASE_INVALID,
                    "%s neither waits for a GPU nor holds one; see `gpulease status`",
                    id_text(id).text);
    if (geteuid() != 0 && geteuid() != control->file.uid)
        return fail(error, GPULEASE_INVALID, "%s is %s's; only they and root can park or resume it",
                    id_text(id).text, user_name(control->file.uid).text);
    return 0;
}

static int fail_to_park(uint64_t id, const char *reason, struct gpulease_error *error)
{
    return fail(error, GPULEASE_IMPOSSIBLE, "%s cannot be parked, and runs on: %s",
                id_text(id).text, reason);
}

/* If the job has no CUDA process either, nobody else would finish what the keeper has begun. */
static void advance_for_keeper(int record_fd)
{
    struct usage_table table;
    if (!usage_table_reopen(&table, record_fd))
        return;
    parking_advance(&table);
    usage_table_close(&table);
}

/* The lease's monitor takes the request back if it fails. */
static int await_parking(const struct control *control, struct gpulease_error *error)
{
    int fd = control->file.fd;
    for (int64_t asked_ns = now_ns();; usleep(LOOK_US)) {
        struct stat status = {0};
        fstat(fd, &status);
        struct parking parking = usage_read_head(fd).parking;
        if (is_parked(&parking))
            return 0;
        if (record_has_ended(fd))
            return fail(error, GPULEASE_INVALID, "%s has ended", id_text(control->id).text);
        if (!control_has(status.st_mode, CONTROL_PARK))
            return fail_to_park(control->id,
                                parking.refusal ? parking_obstacle_text(parking.refusal)
                                                : "it was resumed meanwhile",
                                error);
        int64_t watched_ns = parking.watched_ns;
        if (now_ns() - MAX(asked_ns, watched_ns) <= LONGEST_SILENCE_NS)
            continue;
        if (parking_state_of(parking.phase) == JOB_IS_RUNNING) {
            control_clear(fd, CONTROL_PARK);
            return fail_to_park(control->id, "its keeper is stopped or gone", error);
        }
        advance_for_keeper(fd);
    }
}

int park_request(const struct folder *folder, uint64_t id, bool *is_waiter,
                 struct gpulease_error *error)
{
    auto_control struct control control;
    int result = open_own(folder, id, &control, error);
    if (result < 0)
        return result;
    *is_waiter = control.recipient == RECIPIENT_WAITER;
    struct usage_summary usage = usage_summarize(control.file.fd);
    /* Only a new try can show whether what stood in the way last time is still there. */
    usage.head.parking.refusal = CAN_PARK;
    enum parking_obstacle obstacle =
        *is_waiter ? CAN_PARK : parkable_by_record(&control.head, "", &usage);
    if (!(control.head.flags & RECORD_MAY_PREEMPT))
        return fail_to_park(id, "it was started by an older version of gpulease", error);
    if (obstacle)
        return fail_to_park(id, parking_obstacle_text(obstacle), error);
    if (!control_send(&control, CONTROL_PARK))
        return folder_fail(folder, "write to", error);
    control_wake(folder, &control);
    return *is_waiter ? 0 : await_parking(&control, error);
}

int park_withdraw(const struct folder *folder, uint64_t id, struct gpulease_error *error)
{
    auto_control struct control control;
    struct usage_table table;
    int result = open_own(folder, id, &control, error);
    if (result < 0)
        return result;
    if (!control_clear(control.file.fd, CONTROL_PARK))
        return folder_fail(folder, "write to", error);
    if (control.file.size > USAGE_OFFSET && usage_table_open(&table, folder, id)) {
        table.head->parking.is_wanted = true;
        parking_wake(&table.head->parking);
        usage_table_close(&table);
    }
    control_wake(folder, &control);
    return 0;
}
