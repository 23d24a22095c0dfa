/* Changing the time limit, priority or label of a waiter or a lease.
 *
 * The sender writes the change into the record's file, between the largest record and the usage
 * table, and sets CONTROL_SET. The recipient applies it to itself, and notes there that it has. */
#pragma once

#include "lease/control.h"
#include "lease/lease.h"

#define CHANGE_OPTIONS "time,priority,label"

/* What is zero or empty stays as it is. */
struct change {
    int64_t time_ns; /* counted from the start of the lease */
    bool has_priority;
    int32_t priority;
    char label[LABEL_SIZE];
};

/* As request_set, for one of CHANGE_OPTIONS. */
int change_set(struct change *change, const char *name, const char *what, const char *value,
               struct gpulease_error *error);

void change_apply(const struct change *change, struct gpulease_request *request);

/* Fails unless the caller may make this change, and the recipient can take it. */
int change_check(const struct control *control, const struct change *change,
                 struct gpulease_error *error);

/* Sends a checked change, and unless the machine is crowded, waits for the recipient to take it. */
int change_send(const struct folder *folder, const struct control *control,
                const struct change *change, struct gpulease_error *error);

/* Adds to a copy of a record what has been sent to it and not yet taken. */
void change_foresee(int fd, struct record_head *head);

/* The recipient's end. lease_take_change applies what has been sent since the last call, and
 * returns whether there was anything. */
void lease_change(struct lease *lease, const struct change *change);
bool lease_take_change(struct lease *lease);
