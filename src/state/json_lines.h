/* Parses many JSON objects that mostly have the same keys in the same order. jansson's own parser
 * needs 8 seconds for a million lines of the history. */
#pragma once

#include "base/json.h"

/* Replaces *last with what json_loadb would give for the text, which is NULL if it is not JSON.
 * *last is NULL or the result for the line before, and the caller releases the final one. */
void json_lines_parse(json_t **last, const char *text, size_t size);
