#include "cli/view/screen.h"

#include "base/units.h"

#include <langinfo.h>
#include <locale.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <wchar.h>

#define NARROWEST 20

static const char *const style_codes[] = {
    [BOLD] = "1",    [FAINT] = "2", [RED] = "31",  [GREEN] = "32",
    [YELLOW] = "33", [BLUE] = "34", [CYAN] = "36",
};

struct screen screen_of_stdout(void)
{
    struct screen screen = {.out = stdout, .columns = UNBOUNDED, .rows = UNBOUNDED};
    const char *no_colour = getenv("NO_COLOR"), *term = getenv("TERM");
    const char *columns = getenv("COLUMNS");
    struct winsize size = {0};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) {
        screen.columns = size.ws_col ? size.ws_col : 80;
        screen.rows = size.ws_row ? size.ws_row : 24;
        screen.has_colour = !(no_colour && *no_colour) && !(term && strcmp(term, "dumb") == 0);
    }
    if (columns)
        parse_integer("COLUMNS", columns, 1, UNBOUNDED, &screen.columns, NULL);
    screen.columns = MAX(screen.columns, NARROWEST);
    screen.has_unicode = setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    /* Labels are UTF-8 whatever the locale. */
    if (!screen.has_unicode)
        setlocale(LC_CTYPE, "C.UTF-8");
    return screen;
}

void screen_print(const struct screen *screen, enum style style, const char *format, ...)
{
    bool is_styled = screen->has_colour && style != PLAIN;
    va_list arguments;
    va_start(arguments, format);
    if (is_styled)
        fprintf(screen->out, "\033[%sm", style_codes[style]);
    vfprintf(screen->out, format, arguments);
    if (is_styled)
        fputs("\033[m", screen->out);
    va_end(arguments);
}

struct extent {
    int bytes, width;
};

/* The longest start of the text that is at most this wide. */
static struct extent measure(const char *text, int most_width)
{
    struct extent extent = {0};
    while (text[extent.bytes]) {
        const char *next = text + extent.bytes;
        int bytes = 1, width = 1;
        wchar_t character;
        while ((next[bytes] & 0xc0) == 0x80)
            bytes++;
        if (bytes > 1 && mbrtowc(&character, next, (size_t)bytes, &(mbstate_t){0}) == (size_t)bytes)
            width = abs(wcwidth(character));
        if (extent.width + width > most_width)
            break;
        extent = (struct extent){extent.bytes + bytes, extent.width + width};
    }
    return extent;
}

int screen_width(const char *text)
{
    return measure(text, UNBOUNDED).width;
}

int screen_cut(const struct screen *screen, enum style style, const char *text, int width)
{
    struct extent extent = measure(text, width);
    bool is_cut = text[extent.bytes];
    if (is_cut)
        extent = measure(text, width - 1);
    const char *mark = screen->has_unicode ? "…" : "~";
    screen_print(screen, style, "%.*s%s", extent.bytes, text, is_cut ? mark : "");
    return extent.width + is_cut;
}

void screen_wrap(const struct screen *screen, enum style style, const char *text, int at,
                 int indent)
{
    for (;; at = indent) {
        int bytes = measure(text, MAX(screen->columns - at, 2)).bytes;
        const char *space = text[bytes] ? memrchr(text, ' ', (size_t)bytes + 1) : NULL;
        if (space && space > text)
            bytes = (int)(space - text);
        screen_print(screen, style, "%.*s", bytes, text);
        fputc('\n', screen->out);
        text += bytes + strspn(text + bytes, " ");
        if (!*text)
            return;
        fprintf(screen->out, "%*s", indent, "");
    }
}

struct word screen_bar(const struct screen *screen, int width, int64_t used, int64_t promised,
                       int64_t whole)
{
    static const char *const marks[][3] = {{"#", "+", "."}, {"■", "□", "·"}};
    struct word bar = {""};
    for (int i = 0; i < width && whole > 0 && used >= 0; i++) {
        int64_t middle = whole * (2 * i + 1) / (2 * (int64_t)width);
        int mark = used > middle ? 0 : promised > middle ? 1 : 2;
        text_append(bar.text, sizeof bar.text, "%s", marks[screen->has_unicode][mark]);
    }
    return bar;
}
