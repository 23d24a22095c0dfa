#include "lease/status.h"
#include "cli/command.h"
#include "cli/status/job.h"
#include "cli/status/prometheus.h"
#include "cli/status/recent.h"
#include "cli/status/tables.h"
#include "cli/status/watch.h"
#include "cli/view/fields.h"
#include "detach/inspect.h"
#include "job/say.h"

#define SHORTEST_INTERVAL_NS (100 * MILLISECOND)

static int watch(const char *interval, bool all, bool only_mine)
{
    struct gpulease_error error;
    int64_t interval_ns = SECOND;
    if (interval && parse_duration("--interval", interval, SECOND, &interval_ns, &error) < 0)
        return complain_of(&error);
    if (interval_ns < SHORTEST_INTERVAL_NS)
        return complain("--interval: the shortest is %s", duration_text(SHORTEST_INTERVAL_NS).text);
    if (!isatty(STDOUT_FILENO))
        return complain("--watch needs a terminal; to keep a log, run `gpulease status` in a loop");
    return status_watch(interval_ns, all, only_mine);
}

static int show_jobs(char **names, bool as_json)
{
    struct screen screen = screen_of_stdout();
    int status = 0;
    for (int shown = 0; *names; names++) {
        struct gpulease_error error;
        auto_json json_t *job = NULL;
        if (inspect_job(*names, &job, &error) < 0) {
            status = complain_of(&error);
        } else if (as_json) {
            print_json(job);
        } else {
            fputs(shown++ ? "\n" : "", stdout);
            status_draw_job(&screen, job);
        }
    }
    return status;
}

static void keep_mine(json_t *status, const char *list)
{
    json_t *mine = json_array();
    for_each_element(entry, json_object_get(status, list))
        if (field_number(entry, "uid") == geteuid())
            json_array_append(mine, entry);
    json_put(status, list, mine);
}

static int run(struct invocation *invocation)
{
    bool json = option(invocation, "json"), metrics = option(invocation, "prometheus");
    bool all = option(invocation, "all"), only_mine = option(invocation, "mine");
    bool watches = option(invocation, "watch") || option(invocation, "interval");
    if (json + metrics + watches > 1)
        return complain("choose one of --json, --prometheus and --watch");
    if (*invocation->operands && (metrics || watches || all || only_mine))
        return complain("with an id, status takes only --json");
    if (*invocation->operands)
        return show_jobs(invocation->operands, json);
    if (only_mine && metrics)
        return complain("--prometheus describes the whole machine; leave out --mine");
    if (watches)
        return watch(option(invocation, "interval"), all, only_mine);

    struct gpulease_error error;
    auto_json json_t *status = NULL;
    if ((json || metrics || all ? status_describe : status_describe_briefly)(&status, &error) < 0)
        return complain_of(&error);
    if (json) {
        if (only_mine) {
            keep_mine(status, "leases");
            keep_mine(status, "queue");
        }
        print_json(status);
    } else if (metrics) {
        status_print_metrics(status);
    } else {
        struct screen screen = screen_of_stdout();
        status_draw(&screen, status, all ? ALL_ROWS : USUAL_ROWS, only_mine);
        status_draw_recent(&screen, status);
    }
    return 0;
}

const struct command status_command = {
    .name = "status",
    .operands = "[ID...]",
    .summary = "show the GPUs, who holds them and who waits; or all about one job",
    .options =
        (const struct command_option[]){
            {"all", 'a', NULL, "list every lease, outside process and waiter"},
            {"mine", 0, NULL, "list only your own"},
            {"watch", 'w', NULL, "redraw until q or Ctrl-C"},
            {"interval", 0, "DURATION", "watch, redrawing this often (default: 1s)"},
            {"json", 0, NULL, "print JSON"},
            {"prometheus", 0, NULL, "print metrics in the Prometheus text format"},
            {0},
        },
    .run = run,
};
