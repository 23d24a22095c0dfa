/* Commands that hand their work to a server and return, as `tmux new -d` does. The lease would end
 * at once, and the work would run without it. */
#pragma once

#include "base/base.h"

/* Fails, showing the right order, if the command is one. It looks through wrappers such as `env`
 * and into the text of `sh -c`, but not into script files. */
int servers_check(char *const *argv, struct gpulease_error *error);
