#include "hook/confine.h"

#include "hook/budget.h"
#include "hook/finding.h"
#include "hook/imports.h"
#include "hook/python.h"
#include "job/say.h"

static struct confinement confinement;
static char *(*next_getenv)(const char *name) = getenv;

/* Only libcuda gets the UUIDs. Much else reads the variable too, and expects numbers. */
static char *hooked_getenv(const char *name)
{
    return strcmp(name, VISIBLE_VARIABLE) == 0 ? confinement.uuids : next_getenv(name);
}

void confine_process(const char *asked, const struct hook_note *note, bool counts_within)
{
    confine(asked, note->gpus, counts_within, &confinement);
    if (confinement.is_redirected) {
        say("%s %s, which would leave its lease; it gets GPU %s instead",
            program_invocation_short_name,
            asked ? word_of("set " VISIBLE_VARIABLE "=%.32s", asked).text
                  : "removed " VISIBLE_VARIABLE,
            confinement.numbers);
        budget_note_event(USAGE_REDIRECTED);
    }
    const char *shown = imports_replace("getenv", hooked_getenv, &next_getenv) ? confinement.numbers
                                                                               : confinement.uuids;
    const char *present = getenv(VISIBLE_VARIABLE);
    if (present && (strcmp(present, shown) == 0 || strcmp(present, confinement.uuids) == 0))
        return;
    auto_variables struct variables variables = {0};
    variables_set(&variables, VISIBLE_VARIABLE, shown);
    variables_apply(&variables);
    python_refresh_environ(&variables);
}
