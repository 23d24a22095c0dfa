/* Saying why a command is not found, in the terms of the slip that was probably made. */
#pragma once

#include "base/base.h"

/* Finds the file that execvp would run. */
bool find_program(const char *program, char path[PATH_MAX]);

void complain_of_missing(const char *program);

/* For before a wait. It is no refusal, since an earlier job may yet make the program. */
void warn_if_missing(const char *program);
