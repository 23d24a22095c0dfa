/* Python reads the environment once, at its start, and never sees a setenv. */
#pragma once

#include "os/variables.h"

/* If the process runs Python, has os.environ take these variables' present values, before the main
 * thread runs any more Python code. */
void python_refresh_environ(const struct variables *variables);
