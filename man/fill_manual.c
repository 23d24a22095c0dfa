/* Copies a man page from stdin to stdout, with the command's tables in place of the lines
 * @COMMANDS@ and @REQUEST@. */
#include "base/text.h"
#include "cli/completion.h"

#include <ctype.h>

static void put_text(const char *text)
{
    for (; *text; text++) {
        if (*text == '-' || *text == '\\')
            putchar('\\');
        putchar(*text);
    }
}

static void put_sentence(const char *text)
{
    printf("\\&%c", toupper((unsigned char)*text));
    put_text(text + 1);
    puts(".");
}

static void put_option(const struct command_option *option)
{
    puts(".TP");
    if (option->letter)
        printf("\\fB\\-%c\\fR, ", option->letter);
    fputs("\\fB\\-\\-", stdout);
    put_text(option->name);
    if (option->value) {
        fputs(" \\fI", stdout);
        put_text(option->value);
    }
    puts("\\fR");
    put_sentence(option->help);
}

static void put_refusals(const char *refuses)
{
    const char *separator = "It takes every request option but ";
    for (const struct request_option *shared = request_options; shared->name; shared++) {
        if (text_lists(refuses, shared->name)) {
            printf("%s\\fB", separator);
            put_text(word_of("--%s", shared->name).text);
            fputs("\\fR", stdout);
            separator = ", ";
        }
    }
    puts(".");
}

static void put_command(const struct command *command)
{
    printf(".SS gpulease %s\\fR%s%s ", command->name, command->takes_request ? " [REQUEST]" : "",
           command->options ? " [OPTION...]" : "");
    put_text(command->operands);
    putchar('\n');
    put_sentence(command->summary);
    if (command->refuses && *command->refuses)
        put_refusals(command->refuses);
    for (const struct command_option *own = command->options; own && own->name; own++)
        put_option(own);
}

static void put_request(void)
{
    for (const struct request_option *shared = request_options; shared->name; shared++)
        put_option(
            &(struct command_option){shared->name, shared->letter, shared->value, shared->help});
}

int __wrap_main(void);

int __wrap_main(void)
{
    auto_free char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) > 0;) {
        if (strcmp(line, "@COMMANDS@\n") == 0)
            commands_visit(put_command);
        else if (strcmp(line, "@REQUEST@\n") == 0)
            put_request();
        else
            fputs(line, stdout);
    }
    return fflush(stdout) != 0 || ferror(stdout) || ferror(stdin);
}
