/* Finding the programs that a command line runs, as far as that shows without running it. */
#pragma once

#include "base/base.h"

/* Calls `visit` for each, until it returns true. Returns whether it did. Wrappers such as `env` and
 * `sudo` are passed over, and the text of `sh -c` is split into simple commands. Nothing is
 * expanded, and the search ends at a here-document, a `case` or arithmetic. */
bool unwrap_commands(char *const *argv, bool (*visit)(char *const *argv, void *context),
                     void *context);

/* Returns the place of the first operand after argv[0]. `valued` lists the options whose value is
 * the next word, as in "-u,--user". */
char *const *skip_options(char *const *argv, const char *valued);
