#include "cli/command.h"
#include "cli/report/summary.h"
#include "cli/report/tables.h"
#include "cli/view/fields.h"
#include "job/say.h"
#include "lease/node.h"
#include "lease/snapshot.h"
#include "lease/status.h"

#include <inttypes.h>

static void say_what_is_missing(const json_t *report)
{
    int64_t damaged = field_number(report, "damaged_lines");
    int64_t newer = field_number(report, "newer_lines");
    int64_t unreadable = field_number(report, "unreadable_files");
    if (damaged)
        say("left out %" PRId64 " torn or damaged line%s of the history", damaged, plural(damaged));
    if (newer)
        say("left out %" PRId64 " line%s of a newer format; upgrade gpulease to count all", newer,
            plural(newer));
    if (unreadable)
        say("left out %" PRId64
            " history file%s in %s: each must be a plain file that all can read",
            unreadable, plural(unreadable), folder_path());
}

/* A killed holder enters the history only when its lease is swept, which a status does not do. */
static void sweep_dead_leases(void)
{
    auto_node struct node node;
    if (node_open(&node, NULL) < 0 || !node.reading)
        return;
    auto_snapshot struct snapshot snapshot = {SNAPSHOT_OF(&node), .is_stale = true};
    snapshot_take(&snapshot, 0, NULL);
}

static int run(struct invocation *invocation)
{
    struct gpulease_error error, status_error;
    const char *since = option(invocation, "since");
    bool json = option(invocation, "json"), csv = option(invocation, "csv");
    int64_t period_ns = 7 * DAY;
    if (json && csv)
        return complain("choose one of --json and --csv");
    if (since && parse_duration("--since", since, 0, &period_ns, &error) < 0)
        return complain_of(&error);
    if (period_ns < SECOND)
        return complain("--since: the shortest is 1s");

    auto_json json_t *status = NULL, *report = NULL;
    status_describe_briefly(&status, &status_error);
    sweep_dead_leases();
    if (report_describe(period_ns / MILLISECOND, status, &report, &error) < 0)
        return complain_of(&error);
    if (!status)
        say("left out the leases that still run, since %s", status_error.message);
    say_what_is_missing(report);
    if (json) {
        print_json(report);
    } else if (csv) {
        report_print_csv(report);
    } else {
        struct screen screen = screen_of_stdout();
        report_draw(&screen, report, option(invocation, "all"));
    }
    return 0;
}

const struct command report_command = {
    .name = "report",
    .operands = "",
    .summary = "sum up past use by user, GPU and label",
    .options =
        (const struct command_option[]){
            {"since", 0, "DURATION", "how far back to look (default: 7d)"},
            {"all", 'a', NULL, "list every user and label, not only the largest"},
            {"json", 0, NULL, "print JSON"},
            {"csv", 0, NULL, "print CSV"},
            {0},
        },
    .run = run,
};
