/* What must hold at a site, worked out apart from the rules' own arithmetic. */
#pragma once

#include "model/site.h"

/* A job that is about to start overdraws nothing and disturbs nobody. */
void audit_start(const struct site *site, const struct job *job);

/* At a settled site: reading the fronts of the lanes decides as reading the whole queue does. */
void audit_lanes(struct site *site);

/* At a settled site with verdicts for the whole queue: no GPU idles while a waiter may use it,
 * and no ordinary waiter is kept from one by a preemptible job that is not to leave.
 * Returns the GPUs that are kept. */
gpuset audit_idle(const struct site *site);

/* A job that is about to yield has agreed to, or its user has more than a fair share. */
void audit_yield(const struct site *site, const struct job *job);

/* The GPUs of one user's leases, or of everyone's for SOMEONE. Preemptible ones do not count. */
gpuset audit_leased(const struct site *site, uid_t uid);
