#include "batch/outline.h"

#include "base/text.h"

#define MAX_NESTING 64
#define OPERATORS " \t\n;&|<>()"
#define IN_ANSI_QUOTES 'a' /* $'...' */
#define IN_TEST 't'        /* [[ ... ]] */

struct scan {
    struct outline *outline;
    const char *command, *at;
    bool has_here_document;
    int depth;
    char closers[MAX_NESTING + 1]; /* from 1 */
};

static void put(struct scan *scan, size_t count, char mask)
{
    for (; count && *scan->at; count--, scan->at++)
        scan->outline->text[scan->at - scan->command] = (char)(mask ? mask : *scan->at);
}

static void enter(struct scan *scan, size_t length, char closer)
{
    scan->outline->needs_shell |= scan->depth == MAX_NESTING;
    scan->depth = MIN(scan->depth + 1, MAX_NESTING);
    scan->closers[scan->depth] = closer;
    put(scan, length, 0);
}

static void leave(struct scan *scan, size_t length)
{
    scan->depth--;
    put(scan, length, '_');
}

static bool follows(const struct scan *scan, const char *characters)
{
    return scan->at == scan->command ||
           strchr(characters, scan->outline->text[scan->at - scan->command - 1]);
}

/* Returns false if no quote or bracket opens here. */
static bool step_in(struct scan *scan, char inside)
{
    const char *at = scan->at;
    if (*at == '$' && (at[1] == '(' || at[1] == '{')) {
        enter(scan, 2, at[1] == '(' ? ')' : '}');
    } else if (*at == '"' || *at == '`') {
        enter(scan, 1, *at);
    } else if (inside != '"' && (*at == '\'' || text_starts_with(at, "$'"))) {
        scan->outline->needs_shell |= inside == '}' || inside == '`';
        enter(scan, 1 + (*at == '$'), *at == '$' ? IN_ANSI_QUOTES : '\'');
    } else if (*at == '(' && (!inside || inside == ')')) {
        scan->outline->needs_shell |= !inside;
        enter(scan, 1, ')');
    } else if (!inside && text_starts_with(at, "[[ ") && follows(scan, OPERATORS)) {
        scan->outline->needs_shell = true;
        enter(scan, 2, IN_TEST);
    } else {
        return false;
    }
    return true;
}

static void step_outside(struct scan *scan)
{
    const char *at = scan->at;
    if (*at == '#' && follows(scan, " \t\n;&|")) {
        put(scan, strcspn(at, "\n"), ' ');
    } else if (text_starts_with(at, "<<")) {
        scan->has_here_document |= at[2] != '<';
        put(scan, strspn(at, "<"), 0);
    } else if (*at == '\n' && scan->has_here_document) {
        /* Only the shell knows where the document ends, but it does by the last line. */
        put(scan, (size_t)(strrchr(at, '\n') - at), ' ');
        put(scan, 1, 0);
    } else if (*at == '&' && (at[1] == '>' || (at > scan->command && follows(scan, "<>|")))) {
        put(scan, 1, at[1] != '>' && at[-1] == '|' ? ' ' : '>');
    } else {
        put(scan, 1, 0);
    }
}

static void step_inside(struct scan *scan, char inside)
{
    const char *at = scan->at;
    if (inside == ')' && *at == '#' && strchr(" \t\n", at[-1])) {
        put(scan, strcspn(at, "\n"), '_');
        return;
    }
    scan->outline->needs_shell |=
        inside == ')' && (text_starts_with(at, "<<") || text_starts_with(at, "case"));
    put(scan, 1, strchr(OPERATORS, *at) ? '_' : 0);
}

static void step(struct scan *scan)
{
    const char *at = scan->at;
    char inside = scan->closers[scan->depth];
    if (*at == '\\' && inside != '\'') {
        if (!at[1 + strspn(at + 1, " \t")] && !scan->has_here_document)
            scan->outline->continued_at = (int)(at - scan->command);
        put(scan, 2, '_');
    } else if (inside == '\'' || inside == IN_ANSI_QUOTES) {
        scan->depth -= *at == '\'';
        put(scan, 1, '_');
    } else if (inside == IN_TEST ? text_starts_with(at, " ]]") : *at == inside) {
        leave(scan, inside == IN_TEST ? 3 : 1);
    } else if (!step_in(scan, inside)) {
        if (inside)
            step_inside(scan, inside);
        else
            step_outside(scan);
    }
}

void outline_make(struct outline *outline, const char *command)
{
    struct scan scan = {outline, command, command};
    outline->needs_shell = false;
    outline->continued_at = UNKNOWN;
    while (*scan.at)
        step(&scan);
    outline->text[scan.at - command] = '\0';
    outline->needs_shell |= scan.depth || scan.has_here_document;
}
