/* A command describes itself once; parsing, help, man pages and completions follow from that. */
#pragma once

#include "policy/request.h"

struct command_option {
    const char *name;
    char letter;       /* or 0 */
    const char *value; /* its name in help; NULL for a switch */
    const char *help;
};

#define QUIET_OPTION                            \
    {                                           \
        "quiet", 'q', NULL, "print only errors" \
    }
#define KILL_LEFTOVERS_OPTION                                                                    \
    {                                                                                            \
        "kill-leftovers", 0, NULL, "end what the job leaves running, which else keeps the lease" \
    }

/* It sets request.parent. */
#define IN_OPTION                                               \
    {                                                           \
        "in", 0, "ID", "run inside this hold or lease of yours" \
    }

struct invocation {
    struct gpulease_request request;
    char **operands; /* ends with NULL */
    bool has_dashes; /* they came after -- */
    int given_count;
    struct given_option {
        const char *name, *value; /* "" for a switch */
    } * given;                    /* in order */
};

struct command {
    const char *name;
    const char *operands; /* as in the usage line; "" if it takes none */
    const char *summary;
    bool takes_request;
    bool takes_command;  /* options end at the first operand */
    const char *refuses; /* the request options that make no sense for it, comma-separated */
    const struct command_option *options;      /* ends with a NULL name */
    int (*run)(struct invocation *invocation); /* returns the exit status */
};

extern const struct command *const commands[]; /* ends with NULL */

/* The last value given for an option; "" for a switch; NULL if it was not given. */
const char *option(const struct invocation *invocation, const char *name);

/* All its values, and then NULL. The caller frees the array alone. NULL if out of memory. */
char **option_values(const struct invocation *invocation, const char *name);

/* Reads an option's number. Leaves *count alone if it was not given. */
int option_count(const struct invocation *invocation, const char *name, int least, int most,
                 int *count, struct gpulease_error *error);

/* Calls `visit` for each option of a command: its own, the request's, and --help. */
void command_visit_options(const struct command *command,
                           void (*visit)(const struct command_option *option, void *context),
                           void *context);

/* Whether a word, such as -n2 or --vram=1G, is one of the command's options. */
bool command_has_option(const struct command *command, const char *word);

/* Parses, and then runs the command or prints its help. Returns the exit status. */
int command_main(const struct command *command, int argc, char **argv);
