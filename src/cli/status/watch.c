#include "cli/status/watch.h"

#include "cli/status/recent.h"
#include "cli/status/tables.h"
#include "driver/probe.h"
#include "job/say.h"
#include "lease/status.h"
#include "os/signals.h"

#include <termios.h>

/* The other screen, no cursor, and no wrapping of long lines; and back. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define CURSOR_HOME "\033[H"
#define CLEAR_BELOW "\033[J"
#define CLEAR_RIGHT "\033[K"

struct live_view {
    bool all, only_mine;
    struct termios modes; /* as the terminal had them */
    json_t *status;       /* the last that could be read */
    struct gpulease_error error;
    int signals, keys; /* descriptors; `keys` is -1 unless standard input is a terminal */
    bool is_over;
    int ending_signal;
};

static void take_terminal(struct live_view *watch)
{
    watch->keys = tcgetattr(STDIN_FILENO, &watch->modes) == 0 ? STDIN_FILENO : -1;
    struct termios modes = watch->modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    if (watch->keys >= 0)
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    dprintf(STDOUT_FILENO, ENTER_SCREEN);
}

static void restore_terminal(const struct live_view *watch)
{
    dprintf(STDOUT_FILENO, LEAVE_SCREEN);
    if (watch->keys >= 0)
        tcsetattr(STDIN_FILENO, TCSANOW, &watch->modes);
}

static void compose(const struct live_view *watch, const struct screen *screen, int most_rows)
{
    if (watch->error.code)
        screen_wrap(screen, RED, watch->error.message, 0, 2);
    if (watch->error.code && watch->status)
        screen_wrap(screen, RED, "What follows is out of date.", 0, 2);
    if (watch->status)
        status_draw(screen, watch->status, most_rows, watch->only_mine);
    else if (!watch->error.code)
        fputs("Reading the driver...\n", screen->out);
}

static int count_lines(const char *text)
{
    int lines = 0;
    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

/* Shortens the lists until the last of them, the queue, fits above the footer. NULL on failure. */
static char *compose_to_fit(const struct live_view *watch, struct screen screen)
{
    for (int rows = watch->all ? ALL_ROWS : USUAL_ROWS;; rows = rows * 3 / 4) {
        char *page = NULL;
        size_t size;
        if (!(screen.out = open_memstream(&page, &size)))
            return NULL;
        compose(watch, &screen, rows);
        bool is_final = fflush(screen.out) != 0 || rows <= 0 || count_lines(page) < screen.rows;
        if (is_final && watch->status)
            status_draw_recent(&screen, watch->status);
        if (fclose(screen.out) == 0 && is_final)
            return page;
        free(page);
        if (is_final)
            return NULL;
    }
}

static void add_footer(const struct screen *screen, const char *unshown)
{
    int lines = count_lines(unshown);
    char clock[16];
    strftime(clock, sizeof clock, "%T", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    struct word more = word_of("  %d more line%s not shown", lines, plural(lines));
    screen_cut(screen, FAINT, word_of("%s  q quits%s", clock, lines ? more.text : "").text,
               screen->columns - 1);
}

static void draw(const struct live_view *watch)
{
    struct screen screen = screen_of_stdout();
    auto_free char *page = compose_to_fit(watch, screen), *frame = NULL;
    size_t size;
    if (!page || !(screen.out = open_memstream(&frame, &size)))
        return;
    fputs(CURSOR_HOME, screen.out);
    const char *line = page;
    for (int row = 1; *line && row < screen.rows; row++) {
        int length = (int)strcspn(line, "\n");
        /* Clearing after a line that fills the row would take its last character. */
        fprintf(screen.out, CLEAR_RIGHT "%.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
    fputs(CLEAR_BELOW, screen.out);
    add_footer(&screen, line);
    if (fclose(screen.out) == 0)
        dprintf(STDOUT_FILENO, "%s", frame);
}

/* Returns false if a key or a signal came before the driver's answer. */
static bool refresh(struct live_view *watch)
{
    json_t *status;
    struct gpulease_error error = {0};
    int result = (watch->all ? status_describe : status_describe_briefly)(&status, &error);
    if (result == 0) {
        json_decref(watch->status);
        watch->status = status;
    }
    if (result != ERROR_INTERRUPTED)
        watch->error = error;
    return result != ERROR_INTERRUPTED;
}

/* Each handler interrupts the wait, so that the screen is drawn again at once. */
static bool handle_key(void *context)
{
    struct live_view *watch = context;
    char key;
    watch->is_over |= read(watch->keys, &key, 1) != 1 || key == 'q' || key == 'Q';
    return false;
}

static bool handle_signal(void *context)
{
    struct live_view *watch = context;
    int number = signals_read(watch->signals);
    if (number == SIGTSTP) {
        restore_terminal(watch);
        signal_raise(SIGTSTP);
        take_terminal(watch);
    } else if (number && number != SIGWINCH) {
        watch->ending_signal = number;
        watch->is_over = true;
    }
    return false;
}

int status_watch(int64_t interval_ns, bool all, bool only_mine)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH, 0};
    struct live_view watch = {
        .all = all, .only_mine = only_mine, .signals = signals_open(numbers, NULL)};
    struct loop loop = {0};
    if (watch.signals < 0)
        return complain("cannot watch: %m; see `ulimit -a`");
    take_terminal(&watch);
    loop_watch(&loop, &watch.signals, handle_signal, &watch);
    loop_watch(&loop, &watch.keys, handle_key, &watch);
    probe_use_child(&loop);
    for (int64_t due_ns = now_ns(); !watch.is_over;) {
        draw(&watch);
        if (loop_step(&loop, NULL, 0, due_ns) == WAIT_TIMED_OUT && refresh(&watch))
            due_ns = now_ns() + interval_ns;
    }
    probe_use_child(NULL);
    restore_terminal(&watch);
    json_decref(watch.status);
    probe_finish();
    if (watch.ending_signal)
        signal_raise(watch.ending_signal);
    return 0;
}
