#include "batch/dispatch.h"

#include "base/clock.h"
#include "batch/pace.h"
#include "batch/progress.h"
#include "batch/slot.h"
#include "batch/tasks.h"
#include "job/say.h"
#include "os/loop.h"
#include "os/proc.h"
#include "os/signals.h"

/* With --late, so many tasks may be getting ready, or one for each that runs if that is more. */
#define LATE_AHEAD 4
/* In a long run of tasks this brief, handing out takes the time, so two are handed out together.
 * Those two may start in either order. */
#define BRIEF_NS (10 * MILLISECOND)
#define LONG_STREAK 16
#define RETRY_NS (100 * MILLISECOND)
#define NO_PROCESS_NS (5 * SECOND)

struct dispatcher {
    struct batch *batch;
    struct progress progress;
    struct pace pace; /* its limit is 0 unless it applies */
    struct slot slots[MAX_SLOTS];
    int slot_count, asking, holding;
    int limit; /* on tasks at once: -j, or less for a while after --wait ran out or a fork failed */
    int64_t limit_ends_ns; /* when it goes back to -j, if no task ends before; or NEVER */
    bool has_lacked_processes;
    struct task next; /* read, but held back by an earlier task, unless its script is NULL */
    enum source_result source_state;
    int stop_status;
    bool has_announced;
    bool is_accepted; /* a task has had a lease, so the request is sound */
    int brief_streak;
    const struct slot *announcer;  /* the first task's slot, while it may print a refusal itself */
    struct gpulease_error refusal; /* still to be printed, unless the message is empty */
    bool has_rivals; /* tasks of a killed batch, or of other parts, ran when this one began */

    /* Tasks that cannot be started yet. The first `due` of them are worth trying. */
    struct task *postponed;
    int postponed_count, due;
    int64_t retry_ns;
};

static void set_state(struct dispatcher *self, struct slot *slot, int state)
{
    self->asking += (state == SLOT_ASKING) - (slot->state == SLOT_ASKING);
    self->holding += (state == SLOT_HOLDING) - (slot->state == SLOT_HOLDING);
    slot->state = state;
    if (slot == self->announcer && state != SLOT_ASKING)
        self->announcer = NULL;
}

/* No more tasks start. Those that have their lease finish. */
static void wind_down(struct dispatcher *self, int exit_status)
{
    if (self->stop_status)
        return;
    self->stop_status = status_of_exit(exit_status);
    for (int i = 0; i < self->slot_count; i++) {
        if (self->slots[i].state == SLOT_ASKING) {
            slot_announce_stop(&self->slots[i]);
            slot_signal(&self->slots[i], SIGTERM);
        }
    }
}

static void terminate(pid_t pid, void *context)
{
    (void)context;
    kill(pid, SIGTERM);
}

static void interrupt(struct dispatcher *self, int number)
{
    self->stop_status = status_of_signal(number);
    for (int i = 0; i < self->slot_count; i++)
        slot_announce_stop(&self->slots[i]);
    /* A task's shell would not pass it on. The slots get it too, and so do not repeat it. */
    if (number == SIGTERM)
        proc_visit_descendants(terminate, NULL);
    for (int i = 0; i < self->slot_count; i++)
        slot_signal(&self->slots[i], number);
}

static void handle_signal(struct dispatcher *self, int number)
{
    if (number != SIGCONT) {
        interrupt(self, number);
        return;
    }
    /* A slot that found the batch stopped has let others pass, and sleeps until it is told. */
    for (int i = 0; i < self->slot_count; i++)
        kill(self->slots[i].pid, SIGCONT);
}

/* Takes over the task's script. */
static void postpone(struct dispatcher *self, struct task task)
{
    if (!grow(&self->postponed, self->postponed_count, sizeof task))
        exit(complain("out of memory"));
    self->postponed[self->postponed_count++] = task;
    self->retry_ns = now_ns() + RETRY_NS;
}

static bool is_held_back(const struct dispatcher *self, const struct task *task)
{
    for (int i = 0; i < self->slot_count; i++)
        if (self->slots[i].state != SLOT_IDLE &&
            batch_must_follow(self->batch, task, &self->slots[i].task))
            return true;
    for (int i = 0; i < self->postponed_count; i++)
        if (batch_must_follow(self->batch, task, &self->postponed[i]))
            return true;
    return false;
}

static void remove_slot(struct dispatcher *self, struct slot *slot)
{
    slot_close(slot);
    waitpid(slot->pid, NULL, 0);
    *slot = self->slots[--self->slot_count];
}

/* A fork has failed. While the batch has other processes, it makes do with those. */
static void lack_process(struct dispatcher *self)
{
    progress_erase(&self->progress);
    if (!self->slot_count) {
        wind_down(self, complain("cannot start a process for a task; see `ulimit -a`"));
        return;
    }
    if (!self->has_lacked_processes)
        say("cannot start another process for now, so fewer tasks run at once; see `ulimit -a`");
    self->has_lacked_processes = true;
    self->limit = MAX(self->asking + self->holding, 1);
    self->limit_ends_ns = now_ns() + NO_PROCESS_NS;
}

static void read_next(struct dispatcher *self)
{
    struct task task;
    self->source_state = batch_next_task(self->batch, &task);
    /* With no task to wait for, only the idle slots can make room for the shell. */
    while (self->source_state == SOURCE_BUSY && self->slot_count && !self->asking &&
           !self->holding) {
        remove_slot(self, self->slots);
        self->source_state = batch_next_task(self->batch, &task);
    }
    if (self->source_state == SOURCE_BUSY)
        lack_process(self);
    if (self->source_state == SOURCE_FAILED)
        wind_down(self, EXIT_TROUBLE);
    if (self->source_state != SOURCE_COMMAND)
        return;
    self->next = task;
    if (!(self->next.script = strdup(task.script)))
        exit(complain("out of memory"));
}

/* The caller frees the script. */
static bool take_task(struct dispatcher *self, struct task *task)
{
    if (self->due) {
        *task = self->postponed[--self->due];
        self->postponed[self->due] = self->postponed[--self->postponed_count];
        return true;
    }
    if (!self->next.script && self->source_state != SOURCE_END)
        read_next(self);
    if (!self->next.script || is_held_back(self, &self->next))
        return false;
    *task = self->next;
    self->next.script = NULL;
    return true;
}

static struct slot *find_idle_slot(struct dispatcher *self)
{
    for (int i = 0; i < self->slot_count; i++)
        if (self->slots[i].state == SLOT_IDLE)
            return &self->slots[i];
    if (slot_start(self->batch, self->slots, self->slot_count))
        return &self->slots[self->slot_count++];
    lack_process(self);
    return NULL;
}

/* A rival records its result before it unlocks, so with the lock in hand the log is the truth. */
static bool is_still_to_run(struct dispatcher *self, const struct task *task)
{
    if (self->has_rivals && batch_update_results(self->batch) != 0)
        wind_down(self, EXIT_TROUBLE);
    return !self->stop_status &&
           task_table_get(&self->batch->task_table, task->key).state < TASK_FAILED;
}

static void start_task(struct dispatcher *self, struct task task)
{
    struct slot *slot = find_idle_slot(self);
    if (!slot || !logs_lock_task(slot->lock, task.key)) {
        postpone(self, task);
        /* It keeps its turn, since the limit holds all others back too. */
        self->due = slot ? self->due : self->postponed_count;
    } else if (is_still_to_run(self, &task)) {
        slot->task = task;
        slot->asked_beside_own = self->holding;
        set_state(self, slot, SLOT_ASKING);
        self->announcer = self->has_announced ? self->announcer : slot;
        slot_assign(slot, !self->has_announced, self->is_accepted);
        self->has_announced = true;
    } else {
        logs_unlock_task(slot->lock, task.key);
        free(task.script);
    }
}

static bool has_room(const struct dispatcher *self)
{
    int ahead = self->batch->options->request.late ? MAX(LATE_AHEAD, self->holding)
                                                   : 1 + (self->brief_streak >= LONG_STREAK);
    return !self->stop_status && self->asking < ahead &&
           self->asking + self->holding < self->limit &&
           (!self->pace.limit || pace_allows(&self->pace, self->asking + self->holding));
}

static void handle_trouble(struct dispatcher *self, struct slot *slot,
                           const struct gpulease_error *error)
{
    /* --wait is for other people's jobs: behind the batch's own, a task tries again. */
    bool is_timeout = error->code == GPULEASE_TIMEOUT;
    if (is_timeout && slot->asked_beside_own && !self->batch->options->request.late) {
        postpone(self, slot->task);
        slot->task.script = NULL;
        self->limit = MAX(self->holding, 1);
        self->due = self->postponed_count;
        return;
    }
    if (!self->stop_status || !*error->message)
        self->refusal = *error;
    wind_down(self, is_timeout ? EXIT_NO_GPU : EXIT_TROUBLE);
}

static void note_memory(struct batch *batch, const struct slot_report *report)
{
    if (report->peak_bytes <= 0 || report->card_bytes <= 0)
        return;
    batch->peak_bytes = MAX(batch->peak_bytes, report->peak_bytes);
    batch->card_bytes =
        batch->measured_tasks++ ? MIN(batch->card_bytes, report->card_bytes) : report->card_bytes;
}

static void handle_end(struct dispatcher *self, const struct slot *slot,
                       const struct slot_report *report)
{
    enum task_state state = report->state;
    note_memory(self->batch, report);
    if (self->pace.limit && state == TASK_SUCCEEDED)
        pace_note_finish(&self->pace, slot->granted_ns, now_ns());
    task_table_set(&self->batch->task_table, slot->task.key, state);
    self->limit = self->batch->jobs;
    self->brief_streak = now_ns() - slot->granted_ns < BRIEF_NS ? self->brief_streak + 1 : 0;
    if (slot->task.is_vital && task_has_failed(state) && !self->stop_status) {
        progress_erase(&self->progress);
        complain("task %d has failed under `set -e`, so no more are started", slot->task.number);
        wind_down(self, EXIT_FAILURE);
    }
}

static void handle_report(struct dispatcher *self, struct slot *slot)
{
    struct slot_report report;
    slot_receive(slot, &report);
    if (report.kind == REPORT_GRANTED || report.kind == REPORT_RETRYING) {
        slot->asked_beside_own = self->is_accepted = true;
        slot->granted_ns = now_ns();
        set_state(self, slot, report.kind == REPORT_GRANTED ? SLOT_HOLDING : SLOT_ASKING);
        return;
    }
    if (report.kind == REPORT_LEFTOVERS) {
        progress_erase(&self->progress);
        complain_of(&report.error);
        return;
    }
    if (report.kind == REPORT_GONE && slot->state != SLOT_IDLE) {
        progress_erase(&self->progress);
        complain("the keeper of task %d was killed, so it has no result", slot->task.number);
    }
    set_state(self, slot, SLOT_IDLE);
    if (report.kind == REPORT_ENDED)
        handle_end(self, slot, &report);
    else if (report.kind == REPORT_TROUBLE)
        handle_trouble(self, slot, &report.error);
    free(slot->task.script);
    slot->task.script = NULL;
    if (report.kind == REPORT_GONE)
        remove_slot(self, slot);
}

static void await_events(struct dispatcher *self)
{
    struct pollfd fds[MAX_SLOTS + 2];
    int count = self->slot_count;
    for (int i = 0; i < count; i++)
        fds[i] = readable(self->slots[i].messages);
    bool wants_input = self->source_state == SOURCE_PENDING && has_room(self);
    fds[count] = readable(self->batch->signals);
    fds[count + 1] = readable(wants_input ? self->batch->source.fd : -1);

    int64_t until_ns = progress_show(&self->progress, self->holding);
    until_ns = MIN(until_ns, self->limit_ends_ns);
    /* Nothing tells when the host has more memory. */
    if (self->pace.limit)
        until_ns = MIN(until_ns, now_ns() + SECOND);
    if (self->postponed_count > self->due)
        until_ns = MIN(until_ns, self->retry_ns);
    loop_step(NULL, fds, count + 2, until_ns);
    if (now_ns() >= self->limit_ends_ns) {
        self->limit = self->batch->jobs;
        self->limit_ends_ns = NEVER;
    }
    if (now_ns() >= self->retry_ns)
        self->due = self->postponed_count;
    if (fds[count].revents)
        handle_signal(self, signals_read(self->batch->signals));
    /* Backwards, since the last slot takes the place of one that has gone. */
    for (int i = count; i--;)
        if (fds[i].revents)
            handle_report(self, &self->slots[i]);
    if (*self->refusal.message && !self->announcer) {
        progress_erase(&self->progress);
        complain_of(&self->refusal);
        *self->refusal.message = '\0';
    }
}

static bool is_over(const struct dispatcher *self)
{
    return !self->asking && !self->holding &&
           (self->stop_status || (self->source_state == SOURCE_END && !self->postponed_count));
}

int batch_dispatch(struct batch *batch)
{
    static struct dispatcher self;
    self = (struct dispatcher){batch, .limit = batch->jobs, .limit_ends_ns = NEVER,
                               .source_state = SOURCE_PENDING};
    self.has_rivals = batch->options->resumes && logs_has_running_tasks(&batch->logs);
    if (batch->options->resumes && batch_update_results(batch) != 0)
        return status_of_exit(EXIT_TROUBLE);
    if (self.has_rivals && batch->part.count == 1)
        say("tasks of the earlier batch still run; their results will count");
    if (batch->options->request.grows && !batch->options->jobs)
        pace_begin(&self.pace, batch->jobs);
    progress_begin(&self.progress, batch);
    for (;;) {
        for (struct task task; has_room(&self) && take_task(&self, &task);)
            start_task(&self, task);
        if (is_over(&self))
            break;
        await_events(&self);
    }
    progress_erase(&self.progress);
    for (int i = 0; i < self.slot_count; i++)
        slot_close(&self.slots[i]);
    while (self.slot_count)
        remove_slot(&self, self.slots);
    return self.stop_status;
}
