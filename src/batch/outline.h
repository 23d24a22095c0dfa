/* Hides the quoted and bracketed parts of a command, so that a search for a word or an operator
 * finds only the command's own. It checks no syntax: that is for the shell (shell.h). No I/O. */
#pragma once

#include "batch/list.h"

struct outline {
    bool needs_shell; /* the quotes and brackets alone do not show that the command is whole */
    int continued_at; /* a backslash that joins the next line to this one, or UNKNOWN */

    /* As long as the command. Comments and here-documents are blank, and the & of a redirection is
     * gone. In quotes and brackets, _ stands for each blank and operator; in single quotes, for
     * everything. */
    char text[MAX_COMMAND_BYTES + 1];
};

void outline_make(struct outline *outline, const char *command);
