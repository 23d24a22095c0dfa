#include "hook/parker.h"

#include "hook/activity.h"
#include "hook/budget.h"
#include "hook/checkpoint.h"
#include "hook/finding.h"
#include "hook/helper.h"
#include "job/say.h"
#include "lease/parkable.h"
#include "lease/resumer.h"
#include "os/child.h"
#include "state/lease_mark.h"

#include <pthread.h>
#include <signal.h>

#define RUNNING_PAUSE_NS (250 * MILLISECOND)
#define PARKED_PAUSE_NS (25 * MILLISECOND)
/* An idle job has no work to wait for. */
#define IDLE_LOCK_TIMEOUT_NS (100 * MILLISECOND)

static struct {
    const struct folder *folder;
    uint64_t id;
    struct usage_table *table;
    struct parking *parking;
    struct usage_slot *slot;
    int attendance, mark_fd;
    bool has_cuda; /* until then it only goes through the stages, and calls nothing */
    bool took_sigint;
    struct sigaction sigint;
} self = {.attendance = -1, .mark_fd = -1};

/* A thread that is blocked in CUDA never gets back to Python, which therefore could not act on
 * Ctrl-C. In a Jupyter kernel SIGINT means only "stop this cell", and must not cost the notebook.
 */
static void let_sigint_end_process(bool lets)
{
    if (lets == self.took_sigint || getenv("JPY_PARENT_PID"))
        return;
    self.took_sigint = lets;
    if (lets)
        sigaction(SIGINT, NULL, &self.sigint);
    if (self.sigint.sa_handler != SIG_IGN)
        sigaction(SIGINT, lets ? &(struct sigaction){.sa_handler = SIG_DFL} : &self.sigint, NULL);
}

/* Returns whether the program has called CUDA since the last time. */
static bool note_activity(void)
{
    if (!activity_take() && self.has_cuda)
        return false;
    self.table->head->active_ns = now_ns();
    self.parking->is_wanted = true;
    if (self.slot->stage != STAGE_RUNNING)
        let_sigint_end_process(true);
    return true;
}

static void reach(enum parking_stage stage)
{
    budget_set_saved(stage == STAGE_SAVED);
    self.slot->stage = stage;
    parking_wake(self.parking);
}

/* What the process does is known for certain only once it can do no more. */
static void check_once_locked(bool is_for_idleness)
{
    enum parking_obstacle obstacle = parking_obstacle_of(self.slot->flags);
    if (!obstacle && !parkable_has_room(getpid(), self.slot->bytes))
        obstacle = PARKING_HOST_MEMORY;
    if (obstacle || (is_for_idleness && self.parking->is_wanted))
        parking_call_off(self.parking, obstacle);
}

static void lock(void)
{
    bool is_for_idleness = self.parking->cause == CAUSE_IDLE;
    enum parking_obstacle obstacle = parking_obstacle_of(self.slot->flags);
    if (!obstacle && self.has_cuda && !helper_can_start())
        obstacle = PARKING_NO_RESUMER;
    if (obstacle && self.has_cuda) {
        parking_call_off(self.parking, obstacle);
        return;
    }
    int error = self.has_cuda
                    ? checkpoint_lock(is_for_idleness ? IDLE_LOCK_TIMEOUT_NS : LOCK_TIMEOUT_NS)
                    : 0;
    if (!error) {
        note_activity();
        check_once_locked(is_for_idleness);
        reach(STAGE_LOCKED);
    } else if (error == CUDA_NOT_SUPPORTED) {
        parking_call_off(self.parking, PARKING_REFUSED);
    } else if (is_for_idleness) {
        self.table->head->active_ns = now_ns();
        parking_call_off(self.parking, CAN_PARK);
    }
    /* Otherwise CUDA is still starting or still at work, and it is tried again until time runs out.
     */
}

static void save(void)
{
    if (!self.has_cuda || checkpoint_save() == 0)
        reach(STAGE_SAVED);
    else
        parking_call_off(self.parking, PARKING_REFUSED);
}

static void come_back(void)
{
    int error = 0;
    if (self.slot->stage == STAGE_SAVED && !(error = self.has_cuda ? checkpoint_restore() : 0))
        reach(STAGE_LOCKED);
    /* One that went on alone could take the memory that the others have yet to get back. */
    if (!error && self.slot->stage == STAGE_LOCKED &&
        !parking_has_process_at(self.table, STAGE_SAVED)) {
        let_sigint_end_process(false);
        if (!(error = self.has_cuda ? checkpoint_unlock() : 0))
            reach(STAGE_RUNNING);
    }
    if (error)
        end_program(complain("the driver could not resume %s (CUDA error %d), and never will",
                             program_invocation_short_name, error));
}

/* Takes the next step, or sleeps until there is one. */
static void follow_job(void)
{
    usage_table_mend(self.table);
    uint32_t wakeups = self.parking->wakeups;
    enum parking_state state = parking_state_of(parking_advance(self.table));
    bool is_leaving = state == JOB_IS_LOCKING || state == JOB_IS_SAVING || state == JOB_IS_PARKED;
    note_activity();
    lease_mark_follow(self.folder, self.id, self.parking, &self.mark_fd);
    if (is_leaving && self.slot->stage == STAGE_RUNNING)
        lock();
    else if (is_leaving && state != JOB_IS_LOCKING && self.slot->stage == STAGE_LOCKED)
        save();
    else if (!is_leaving)
        come_back();

    if (state == JOB_IS_PARKED && resumer_is_due(self.table) &&
        parking_first_process(self.table) == self.slot)
        helper_keep_resumer(self.folder, self.table);
    else
        helper_dismiss_resumer();
    if (state != JOB_IS_RUNNING || self.has_cuda)
        parking_sleep(self.parking, wakeups,
                      state == JOB_IS_RUNNING ? RUNNING_PAUSE_NS : PARKED_PAUSE_NS);
}

static void *serve(void *unused)
{
    pthread_setname_np(pthread_self(), "gpu-parker");
    for (;;)
        follow_job();
    return unused;
}

static void leave_to_parent(void)
{
    close_fd(&self.attendance);
    close_fd(&self.mark_fd);
    helper_dismiss_resumer();
}

void parker_start(const struct folder *folder)
{
    struct account *account = budget_outermost();
    if (!account)
        return;
    self.folder = folder;
    self.id = account->id;
    self.table = &account->table;
    self.parking = &account->table.head->parking;
    self.slot = account->slots[0];
    self.attendance = usage_table_attend(self.table, self.slot);
    pthread_atfork(NULL, NULL, leave_to_parent);
    /* The slot is there to be seen before the state is read, so no parking can miss this process.
     */
    do
        follow_job();
    while (self.slot->stage != STAGE_RUNNING ||
           parking_state_of(self.parking->phase) != JOB_IS_RUNNING);
    helper_dismiss_resumer();

    self.has_cuda = true;
    bool can_park = checkpoint_load() && self.attendance >= 0;
    if (!activity_watch() || !can_park)
        budget_flag(USAGE_CANNOT_PARK);
    if (!thread_start(serve, NULL))
        budget_flag(USAGE_CANNOT_PARK);
}

void parker_enter_untracked(const struct folder *folder, uint64_t id)
{
    if (!id)
        return;
    lease_mark_set(folder, id, MARK_UNTRACKED, true);
    if (!lease_mark_is_set(folder, id, MARK_SUSPENDED))
        return;
    let_sigint_end_process(true);
    while (lease_mark_is_set(folder, id, MARK_SUSPENDED))
        usleep(PARKED_PAUSE_NS / 1000);
    let_sigint_end_process(false);
}
