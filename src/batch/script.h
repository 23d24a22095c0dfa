/* Turns the lines of a list into tasks that do what one shell would have done with the whole file.
 *
 * Lines are gathered until they make a whole command. One that only changes the shell's state is
 * no task: it joins the setup, which every later task's shell runs first. What cannot be done that
 * way is refused. */
#pragma once

#include "batch/effects.h"
#include "batch/shell.h"
#include "batch/task.h"

#define MAX_COMMAND_LINES 1000

/* Starts as all zeros, up to `text`. */
struct script {
    int64_t lines, first_line; /* how many are read; where the current command begins */
    int open_lines;            /* how many of its lines have left it unfinished */
    size_t setup_length, length;
    size_t new_setup_at; /* where the text of `has_unrun_setup` begins */
    int tasks, waits_for;
    bool has_errexit;
    bool has_unrun_setup; /* no task has followed a line of the setup that may do something */
    int64_t exit_line;

    /* What earlier tasks have changed in their own shells, and their lines. */
    int64_t folder_line, changes_line;
    uint64_t changes;
    size_t carried_length; /* of what can make those changes again; 0 if nothing can */
    char names[NAMES_SIZE];

    char text[MAX_COMMAND_BYTES + 1]; /* the setup, and then the current command */
    char carried[MAX_COMMAND_BYTES + 1];
    struct outline outline;
};

enum script_result {
    SCRIPT_NO_TASK,
    SCRIPT_TASK,
    SCRIPT_BUSY,   /* as SHELL_BUSY; give the same line again */
    SCRIPT_REFUSED /* the error names the line and the remedy */
};

/* Fills in a task but for its key and number. Its script lasts until the next call. */
enum script_result script_add_line(struct script *script, struct shell *shell, const char *line,
                                   struct task *task, struct gpulease_error *error);

/* After the last line, call this until it gives no task. */
enum script_result script_finish(struct script *script, struct shell *shell, struct task *task,
                                 struct gpulease_error *error);
