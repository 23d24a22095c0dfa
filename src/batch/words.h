/* Between a shell command and its arguments, where that takes no shell. */
#pragma once

#include "base/base.h"

#define BLANK " \t" /* what separates a shell's words */

/* Writes a word so that the shell reads it back unchanged. */
void words_quote(FILE *to, const char *word);

/* The arguments of a command that has only plain characters and what words_quote writes, in one
 * block for free(). NULL for any other, or if out of memory. */
char **words_split(const char *command);

/* Whether the shell would do anything but run the program of this name. */
bool words_is_builtin(const char *name);

/* The length of the variable's name with which the text begins, or 0. */
size_t words_name_length(const char *text);

/* Where the text ends, not counting white space. */
size_t words_trimmed_length(const char *text);
