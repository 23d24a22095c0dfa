/* A slot is a keeper that runs task after task, which spares each a fork of gpulease.
 *
 * To the keeper the batch process is its wrapper: a signal for the whole process group reaches the
 * task once, and if the batch is killed, a task that waits leaves the queue while one that runs is
 * seen to its end and recorded. */
#pragma once

#include "batch/batch.h"

/* The batch's end of a slot. */
struct slot {
    pid_t pid;
    int messages, signals; /* sockets */
    int lock;              /* shared with the slot and its task */
    enum {
        SLOT_IDLE,
        SLOT_ASKING, /* its task has no lease yet */
        SLOT_HOLDING
    } state;
    struct task task; /* unless it is idle; the script is the slot's to free */
    int64_t granted_ns;
    bool asked_beside_own; /* when it asked, another task of the batch held a lease */
};

struct slot_report {
    enum {
        REPORT_GRANTED,
        REPORT_RETRYING,
        REPORT_LEFTOVERS, /* the task has ended, but what it has left running keeps the lease */
        REPORT_ENDED,
        REPORT_TROUBLE, /* the task is unfinished, through no fault of its own */
        REPORT_GONE
    } kind;
    enum task_state state;          /* REPORT_ENDED */
    struct gpulease_error error;    /* what to tell the user; empty if that has been printed */
    int64_t peak_bytes, card_bytes; /* REPORT_ENDED; each 0 if it is not known */
};

/* Forks slots[count]. Returns false if that fails, or would leave no process for its task. */
bool slot_start(struct batch *batch, struct slot *slots, int count);

/* Has the slot run its task, which must be locked. If `announces`, it says on the batch's stderr
 * why it waits, and what is odd about the environment. `is_accepted` is as in keeper.h. */
void slot_assign(const struct slot *slot, bool announces, bool is_accepted);

/* Tells the slot that the batch is stopping, so that a failure is not taken for the task's own. */
void slot_announce_stop(const struct slot *slot);
void slot_signal(const struct slot *slot, int number);

void slot_receive(const struct slot *slot, struct slot_report *report);

/* An idle slot then exits. */
void slot_close(struct slot *slot);
