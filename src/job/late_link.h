/* The link between a process that starts CUDA and the ancestor whose lease it is to share: the
 * keeper of a --late job, or a program that has taken a lease under `auto`.
 *
 * The ancestor listens on an abstract socket named after its PID, which a descendant can find
 * whatever has become of its environment and descriptors. To connect is to ask. The one answer
 * holds the lease's variables, and the descriptors that keep the lease alive. Each side talks only
 * to its own user and to root. */
#pragma once

#include "lease/lease.h"

/* Set in a --late job, to how many GPUs its CUDA_VISIBLE_DEVICES lists until the grant. */
#define LATE_VARIABLE "GPULEASE_LATE"

/* The request of `auto`, as in "share;vram=10G". */
#define AUTO_VARIABLE "GPULEASE_AUTO"
#define AUTO_SEPARATOR ";"

/* These three return a descriptor, or -1. */
int link_listen(void);
int link_accept(int listener);
int link_connect(pid_t ancestor);

/* With no lease and no variables, the answer is that there will be no GPU. */
void link_answer(int fd, const struct lease *lease, const struct variables *variables);

/* Returns false if the ancestor has hung up. A refusal has no variables. The descriptors that come
 * with the answer stay open for the life of the process. */
bool link_receive(int fd, struct variables *variables);

/* Before hanging up: tells the ancestor that the process goes on without a GPU. */
void link_give_up(int fd);

/* Whether a value of CUDA_VISIBLE_DEVICES is still the one that --late or `auto` has set. */
bool late_is_whole_pool(const char *value);
