/* What a command would do to the lines after it if one shell ran the whole list, judged by the
 * first word after each of its operators. No I/O. */
#pragma once

#include "batch/outline.h"

#define NAMES_SIZE 1024

struct effects {
    bool is_compound; /* it has a reserved word, or ends with an operator that needs more */
    bool has_loop, is_sequence;
    bool defines_function; /* and does nothing else */
    int commands, background_jobs;
    bool begins_with_wait;
    bool ends_list; /* it is `exit` or `exit 0` */

    bool has_program;              /* a command that neither changes nor tests the shell's state */
    bool changes_files, does_work; /* with a tool such as mkdir or cp; with any other program */
    bool does_more;                /* it may print, exit or read a script, even without a program */
    bool is_guard;                 /* it begins with a test, and may exit */
    bool is_one_time;              /* a trap or a redirection of the shell itself */

    bool changes_folder, returns_to_folder;
    uint64_t changes;    /* a hash of which other settings it changes for programs; 0 if none */
    size_t setup_length; /* of the commands that make those changes, if they all come first */
    enum {
        ERREXIT_KEPT,
        ERREXIT_SET,
        ERREXIT_CLEARED
    } errexit;
    char names[NAMES_SIZE]; /* the variables that it sets, comma-separated */
};

void effects_find(struct effects *effects, const struct outline *outline);

/* Whether the first `length` bytes of a command give the same values each time they are run. */
bool effects_are_repeatable(const char *command, const struct outline *outline, size_t length);
