#include "lease/status.h"
#include "cli/command.h"
#include "cli/status/prometheus.h"
#include "cli/status/recent.h"
#include "cli/status/tables.h"
#include "cli/status/watch.h"
#include "cli/view/fields.h"
#include "job/say.h"

#define SHORTEST_INTERVAL_NS (100 * MILLISECOND)

static int watch(const char *interval, bool all)
{
    struct gpulease_error error;
    int64_t interval_ns = SECOND;
    if (interval && parse_duration("--interval", interval, SECOND, &interval_ns, &error) < 0)
        return complain_of(&error);
    if (interval_ns < SHORTEST_INTERVAL_NS)
        return complain("--interval: the shortest is %s", duration_text(SHORTEST_INTERVAL_NS).text);
    if (!isatty(STDOUT_FILENO))
        return complain("--watch needs a terminal; to keep a log, run `gpulease status` in a loop");
    return status_watch(interval_ns, all);
}

static int run(struct invocation *invocation)
{
    bool json = option(invocation, "json"), metrics = option(invocation, "prometheus");
    bool all = option(invocation, "all");
    bool watches = option(invocation, "watch") || option(invocation, "interval");
    if (json + metrics + watches > 1)
        return complain("choose one of --json, --prometheus and --watch");
    if (watches)
        return watch(option(invocation, "interval"), all);

    struct gpulease_error error;
    auto_json json_t *status = NULL;
    if ((json || metrics || all ? status_describe : status_describe_briefly)(&status, &error) < 0)
        return complain_of(&error);
    if (json) {
        print_json(status);
    } else if (metrics) {
        status_print_metrics(status);
    } else {
        struct screen screen = screen_of_stdout();
        status_draw(&screen, status, all ? ALL_ROWS : USUAL_ROWS);
        status_draw_recent(&screen, status);
    }
    return 0;
}

const struct command status_command = {
    .name = "status",
    .operands = "",
    .summary = "show the GPUs, who holds them, and who waits and why",
    .options =
        (const struct command_option[]){
            {"all", 'a', NULL, "list every lease, outside process and waiter"},
            {"watch", 'w', NULL, "redraw until q or Ctrl-C"},
            {"interval", 0, "DURATION", "watch, redrawing this often (default: 1s)"},
            {"json", 0, NULL, "print JSON"},
            {"prometheus", 0, NULL, "print metrics in the Prometheus text format"},
            {0},
        },
    .run = run,
};
