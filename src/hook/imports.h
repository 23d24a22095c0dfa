/* Stepping between libcuda and the C library, by rewriting libcuda's table of imports. Unlike a
 * preloaded library, this touches no other code in the process. */
#pragma once

#include "base/base.h"

/* Makes libcuda call `replacement` for `name`. `original` points to a function pointer that holds
 * the C library's function. If something else has stepped in already, it gets that instead. Returns
 * false if libcuda has no such import. */
bool imports_replace(const char *name, void *replacement, void *original);

/* A function of the libcuda that is loaded, or NULL. */
void *libcuda_function(const char *name);

/* As cuDriverGetVersion gives it, or 0. */
int libcuda_version(void);
