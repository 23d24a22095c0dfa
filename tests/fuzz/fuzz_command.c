/* The input is a command, a word on each line. Its marks are replaced as a plain search would
 * replace them, a grid gives commands that split into words again, and looking for a server's
 * client in it is safe. */
#include "base/arguments.h"
#include "batch/grid.h"
#include "batch/words.h"
#include "fuzz.h"
#include "job/say.h"
#include "job/servers.h"

/* These two stand in for say.c, which would flood the fuzzer's output. */
void say(const char *format, ...)
{
    (void)format;
}

int complain(const char *format, ...)
{
    (void)format;
    return EXIT_TROUBLE;
}

static void check_marks(char *const *argv)
{
    auto_free char **expanded = arguments_expand(argv, (const char *[]){"@PORT@", "@PORT@1", NULL});
    int i = 0;
    for (; argv[i]; i++) {
        const char *from = argv[i], *to = expanded[i];
        for (const char *mark; (mark = strstr(from, "@PORT@")); to++) {
            size_t length = (size_t)(mark - from) + strlen("@PORT@");
            REQUIRE(strncmp(from, to, length) == 0 && to[length] == '1');
            from += length;
            to += length;
        }
        REQUIRE(strcmp(from, to) == 0);
    }
    REQUIRE(!expanded[i]);
}

static void check_grid(char **argv)
{
    struct grid grid;
    if (!grid_is_in(argv) || grid_parse(&grid, argv))
        return;
    auto_free char *command = grid_command(&grid, grid.size - 1);
    auto_free char **words = words_split(command);
    for (int i = 0; i < grid.word_count; i++)
        REQUIRE(words && words[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_free char *text = text_of(data, size);
    auto_arguments struct arguments arguments = {0};
    struct gpulease_error error;
    /* Lines reach the search for servers too, as the text of a shell. */
    succeeded(servers_check((char *[]){"sh", "-c", text, NULL}, &error), &error);
    for (char *rest = text, *word; (word = strsep(&rest, "\n"));)
        arguments_add(&arguments, "%s", word);
    succeeded(servers_check(arguments.items, &error), &error);
    check_marks(arguments.items);
    check_grid(arguments.items);
    return 0;
}
