#include "cli/doctor.h"

#include "cli/command.h"
#include "cli/doctor/extras.h"
#include "cli/doctor/folder.h"
#include "cli/doctor/gpus.h"
#include "cli/view/fields.h"
#include "cli/view/screen.h"

#include <stdarg.h>

#define TEXT_COLUMN 22

static const struct {
    const char *name;
    enum style style;
} levels[] = {[LEVEL_OK] = {"ok", GREEN},
              [LEVEL_NOTE] = {"note", YELLOW},
              [LEVEL_PROBLEM] = {"problem", RED}};

/* In order: each may use what those before it have read. */
static const struct {
    const char *name;
    void (*run)(struct doctor *doctor);
} checks[] = {
    {"settings", check_settings},
    {"driver", check_driver},
    {"numbering", check_numbering},
    {"environment", check_environment},
    {"folder", check_folder},
    {"hook", check_hook},
    {"mps", check_mps},
};

void doctor_finds(struct doctor *doctor, enum level level, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    json_t *finding = json_object();
    json_put(finding, "check", json_string(doctor->check));
    json_put(finding, "level", json_string(levels[level].name));
    json_put(finding, "message", json_text(message));
    json_array_append_new(doctor->findings, finding);
    doctor->problems += level == LEVEL_PROBLEM;
}

static void draw_finding(const struct screen *screen, const json_t *finding)
{
    for (int level = 0; level < LENGTH(levels); level++)
        if (field_is(finding, "level", levels[level].name))
            screen_print(screen, levels[level].style, "%-9s", levels[level].name);
    screen_print(screen, BOLD, "%-*s", TEXT_COLUMN - 9, field_text(finding, "check"));
    screen_wrap(screen, PLAIN, field_text(finding, "message"), TEXT_COLUMN, TEXT_COLUMN);
}

static int run(struct invocation *invocation)
{
    bool json = option(invocation, "json");
    struct screen screen = screen_of_stdout();
    auto_json json_t *findings = json_array(), *result = json_object();
    struct doctor doctor = {.findings = findings};
    size_t drawn = 0;
    /* A check can take as long as the driver hangs, so what is known so far is shown. */
    for (int i = 0; i < LENGTH(checks); i++) {
        doctor.check = checks[i].name;
        checks[i].run(&doctor);
        while (!json && drawn < json_array_size(findings))
            draw_finding(&screen, json_array_get(findings, drawn++));
        fflush(stdout);
    }
    free(doctor.node.reading);
    json_put(result, "problems", json_integer(doctor.problems));
    json_put(result, "findings", json_incref(findings));
    if (json)
        print_json(result);
    else
        printf(doctor.problems ? "\n%d problem%s.\n" : "\nNo problems.\n", doctor.problems,
               plural(doctor.problems));
    return doctor.problems > 0;
}

const struct command doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "check the driver, the environment, the state folder and the settings",
    .options = (const struct command_option[]){{"json", 0, NULL, "print JSON"}, {0}},
    .run = run,
};
