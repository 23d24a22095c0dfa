/* What `ps` shows for this process. */
#pragma once

#include "base/base.h"

/* Call first in main. Returns a copy of argv to use instead, since a title overwrites the original.
 */
char **title_save_arguments(char **argv);
void title_set(const char *title);
