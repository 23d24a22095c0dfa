/* What mpirun, srun and their kin tell a process about its place in the job. */
#pragma once

#include "base/base.h"

struct launcher {
    const char *name;          /* "Open MPI"; NULL if no launcher started this process */
    const char *rank_variable; /* the one that gave local_rank */
    int local_rank;            /* among the job's processes on this machine */
    int local_size;            /* may be UNKNOWN */
    int rank, size;            /* in the whole job; both or neither are UNKNOWN */
    uint64_t job; /* equal for the ranks of one launch on one machine; 0 if nothing says */
};

typedef char *environment_reader(const char *name); /* such as getenv */

/* An outer launcher's variables leak inward, so everything is taken from the innermost. With no
 * launcher the process is rank 0 of 1. Fails if that launcher's variables make no sense. */
int launcher_read(environment_reader *get, struct launcher *launcher, struct gpulease_error *error);
