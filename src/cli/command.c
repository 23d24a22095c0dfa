#include "cli/command.h"

#include "base/units.h"
#include "detach/id_lookup.h"
#include "job/say.h"

#include <ctype.h>
#include <getopt.h>

#define MAX_OPTIONS 64
#define FIRST_LONG 256

const char *option(const struct invocation *invocation, const char *name)
{
    for (int i = invocation->given_count - 1; i >= 0; i--)
        if (strcmp(invocation->given[i].name, name) == 0)
            return invocation->given[i].value;
    return NULL;
}

char **option_values(const struct invocation *invocation, const char *name)
{
    char **values = calloc((size_t)invocation->given_count + 1, sizeof *values), **next = values;
    for (int i = 0; values && i < invocation->given_count; i++)
        if (strcmp(invocation->given[i].name, name) == 0)
            *next++ = (char *)invocation->given[i].value;
    return values;
}

int option_count(const struct invocation *invocation, const char *name, int least, int most,
                 int *count, struct gpulease_error *error)
{
    const char *value = option(invocation, name);
    return value ? parse_integer(word_of("--%s", name).text, value, least, most, count, error) : 0;
}

void command_visit_options(const struct command *command,
                           void (*visit)(const struct command_option *option, void *context),
                           void *context)
{
    for (const struct request_option *shared = request_options;
         command->takes_request && shared->name; shared++)
        if (!text_lists(command->refuses, shared->name))
            visit(
                &(struct command_option){shared->name, shared->letter, shared->value, shared->help},
                context);
    for (const struct command_option *own = command->options; own && own->name; own++)
        visit(own, context);
    visit(&(struct command_option){"help", 'h', NULL, "show this help"}, context);
}

static void print_option(const struct command_option *option, void *context)
{
    (void)context;
    struct word letter = option->letter ? word_of("-%c,", option->letter) : (struct word){""};
    struct word name = word_of("--%s %s", option->name, option->value ? option->value : "");
    printf("  %-3s %-22s %s\n", letter.text, name.text, option->help);
}

static int print_help(const struct command *command)
{
    printf("usage: gpulease %s [OPTION...]%s%s\n\n%c%s.\n\n", command->name,
           *command->operands ? " " : "", command->operands, toupper(*command->summary),
           command->summary + 1);
    command_visit_options(command, print_option, NULL);
    return 0;
}

struct tables {
    int count;
    struct option longs[MAX_OPTIONS];
    char shorts[2 * MAX_OPTIONS + 4];
};

static void add_option(const struct command_option *option, void *context)
{
    struct tables *tables = context;
    tables->longs[tables->count] =
        (struct option){option->name, option->value != NULL, NULL,
                        option->letter ? option->letter : FIRST_LONG + tables->count};
    tables->count++;
    char *end = strchr(tables->shorts, '\0');
    *end = option->letter;
    end[1] = option->letter && option->value ? ':' : '\0';
}

bool command_has_option(const struct command *command, const char *word)
{
    struct tables tables = {0};
    struct word name = word_of("%.*s", (int)strcspn(word, "="), word);
    command_visit_options(command, add_option, &tables);
    for (const struct option *known = tables.longs; known->name; known++)
        if (strcmp(name.text, word_of("--%s", known->name).text) == 0 ||
            (*word == '-' && word[1] == known->val))
            return true;
    return false;
}

static int complain_of_option(const struct command *command, int code, const char *word)
{
    struct word name = word_of("%.*s", (int)strcspn(word, "="), word);
    if (optopt && optopt < FIRST_LONG && !text_starts_with(word, "--"))
        name = word_of("-%c", optopt);
    const char *flaw = code == ':' ? "needs a value" : "takes no value";
    if (!command_has_option(command, name.text))
        flaw = "is not an option";
    if (command->takes_request && text_lists("--gpu,--device,--devices", name.text))
        return complain("%s is not an option; -n says how many GPUs, and --on which", name.text);
    return complain("%s %s; see `gpulease %s --help`", name.text, flaw, command->name);
}

static int take_option(const struct command *command, struct invocation *invocation,
                       const char *name, const char *value)
{
    struct gpulease_error error;
    if (!grow(&invocation->given, invocation->given_count, sizeof *invocation->given))
        return complain("out of memory");
    invocation->given[invocation->given_count++] = (struct given_option){name, value ? value : ""};
    if (strcmp(name, "in") == 0 &&
        id_lookup(value, IDS_LIVE, &invocation->request.parent, &error) < 0)
        return complain("--in: %s", error.message);
    if (command->takes_request && request_find_option(name) &&
        request_set(&invocation->request, name, word_of("--%s", name).text, value, &error) < 0)
        return complain_of(&error);
    return 0;
}

int command_main(const struct command *command, int argc, char **argv)
{
    struct tables tables = {.shorts = ":"};
    static struct invocation invocation; /* it lasts as long as the process */
    request_init(&invocation.request);
    if (command->takes_command)
        text_copy(tables.shorts, sizeof tables.shorts, "+:");
    command_visit_options(command, add_option, &tables);

    const char *last_value = NULL;
    for (int code, long_index = -1;
         (code = getopt_long(argc, argv, tables.shorts, tables.longs, &long_index)) != -1;
         long_index = -1) {
        if (code == 'h')
            return print_help(command);
        const struct option *found = tables.longs;
        while (found->name && found->val != code)
            found++;
        last_value = found->has_arg ? optarg : NULL;
        const char *word = argv[optind - 1 - (last_value && last_value == argv[optind - 1])];
        /* getopt takes abbreviations, but `--gpu 2` does not mean `--gpus 2`. */
        bool is_known = found->name && (long_index < 0 || command_has_option(command, word));
        int status = is_known ? take_option(command, &invocation, found->name, last_value)
                              : complain_of_option(command, code, word);
        if (status)
            return status;
    }
    invocation.operands = argv + optind;
    invocation.has_dashes = strcmp(argv[optind - 1], "--") == 0 && argv[optind - 1] != last_value;
    if (!*command->operands && *invocation.operands)
        return complain("%s takes no argument, but got '%s'; see `gpulease %s --help`",
                        command->name, *invocation.operands, command->name);
    say_be_quiet(option(&invocation, "quiet"));
    return command->run(&invocation);
}
