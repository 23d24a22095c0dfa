/* The shell that runs a list's commands, and says whether each is whole. */
#pragma once

#include "base/base.h"

/* Starts as all zeros. */
struct shell {
    char program[PATH_MAX];
    bool is_given;  /* by --shell, which a #! line does not override */
    bool is_bourne; /* it is of sh's family, and so can be asked */

    /* A second pass over the list asks the same questions, and is given the same answers. */
    bool *answers;
    int answer_count, asked;
};

enum shell_answer {
    SHELL_WHOLE,
    SHELL_NOT_WHOLE, /* more must follow, or the syntax is wrong */
    SHELL_BUSY,      /* no process can be started now; see errno */
    SHELL_FAILED     /* see errno */
};

/* `given` may be NULL, for bash or else /bin/sh. */
void shell_choose(struct shell *shell, const char *given);

/* Takes the shell from a #! line, and gives the options there. Returns false if that names no shell
 * of sh's family that is installed. */
bool shell_follow(struct shell *shell, const char *line, const char **options);

enum shell_answer shell_ask(struct shell *shell, const char *command);
