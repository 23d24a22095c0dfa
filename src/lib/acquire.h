/* The public calls that ask, wait and release. */
#pragma once

#include "lease/lease.h"

/* Copies a caller's request, which may be NULL, and checks that the library can meet it. */
int acquire_prepare(const struct gpulease_request *request, enum lease_purpose purpose,
                    struct gpulease_request *own, struct gpulease_error *error);
