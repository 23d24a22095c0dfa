#include "cli/command.h"
#include "job/late_link.h"
#include "job/late_setup.h"
#include "job/say.h"
#include "lease/preflight.h"

struct shell {
    const char *names;
    const char *set, *equals, *unset;
    const char *specials; /* what must be escaped, outside the quotes */
};

static const struct shell shells[] = {
    {"sh,bash,zsh,dash,ksh,ash", "export ", "=", "unset ", "'"},
    {"fish", "set -gx ", " ", "set -e ", "'\\"},
};

static const struct shell *find_shell(const char *path)
{
    for (int i = 0; path && i < LENGTH(shells); i++)
        if (text_lists(shells[i].names, basename(path)))
            return &shells[i];
    return NULL;
}

/* The shell that runs us need not be the login shell. */
static const struct shell *detect_shell(void)
{
    const struct shell *shell = find_shell(proc_describe(getppid()).name);
    if (!shell)
        shell = find_shell(getenv("SHELL"));
    return shell ? shell : &shells[0];
}

static void print_variable(const struct shell *shell, const char *item)
{
    const char *value = strchr(item, '=');
    if (!value) {
        if (getenv(item))
            printf("%s%s;\n", shell->unset, item);
        return;
    }
    printf("%s%.*s%s'", shell->set, (int)(value - item), item, shell->equals);
    while (*++value)
        printf(strchr(shell->specials, *value) ? "'\\%c'" : "%c", *value);
    puts("';");
}

struct options_text {
    char text[2 * UUID_LIST_SIZE];
    const char *refused; /* an option whose value holds the separator */
};

static void put_option(const char *name, const char *value, void *context)
{
    struct options_text *options = context;
    options->refused = strstr(value, AUTO_SEPARATOR) ? name : options->refused;
    text_append(options->text, sizeof options->text, "%s%s%s%s",
                *options->text ? AUTO_SEPARATOR : "", name, *value ? "=" : "", value);
}

static int put_request(const struct invocation *invocation, struct variables *variables,
                       struct gpulease_error *error)
{
    struct options_text options = {""};
    request_write(&invocation->request, put_option, &options);
    if (option(invocation, "quiet"))
        put_option("quiet", "", &options);
    if (options.refused)
        return fail(error, GPULEASE_INVALID, "--%s: leave out the '" AUTO_SEPARATOR "'",
                    options.refused);
    variables_set(variables, AUTO_VARIABLE, options.text);
    return 0;
}

static int arm(struct invocation *invocation, struct variables *variables,
               struct gpulease_error *error)
{
    struct gpulease_request *request = &invocation->request;
    request->terms.share = true;
    int result = late_check(request, invocation->operands, error);
    if (result == 0)
        result = put_request(invocation, variables, error);
    if (result < 0)
        return result;
    /* Armed whatever follows: a request that fails now must not leave every GPU open. */
    late_arm(request->terms.least, variables);
    /* In a job, such as the shell of `gpulease run`, the job's own lease rules the memory. */
    if (getenv("GPULEASE_ID"))
        return 0;
    /* A login should not wait for the driver unless it must. */
    if (terms_have_promise(&request->terms))
        return preflight_check(request, variables, error);
    memory_variables(&request->terms, false, false, NULL, 0, variables);
    return 0;
}

static int disarm(struct variables *variables)
{
    if (!getenv(AUTO_VARIABLE))
        return 0;
    variables_set(variables, AUTO_VARIABLE, NULL);
    late_disarm(variables);
    /* The terms of a whole lease take back what `auto` has told the frameworks. */
    if (!getenv("GPULEASE_ID"))
        memory_variables(&(struct terms){0}, false, false, NULL, 0, variables);
    return 0;
}

static int run(struct invocation *invocation)
{
    const char *name = option(invocation, "shell");
    const struct shell *shell = name ? find_shell(name) : detect_shell();
    if (!shell)
        return complain("--shell: '%s' is not bash, zsh, fish or sh", name);
    auto_variables struct variables variables = {0};
    struct gpulease_error error;
    bool is_off = option(invocation, "off");
    int result = is_off ? disarm(&variables) : arm(invocation, &variables, &error);
    if (variables.failed)
        return complain("out of memory");
    for (int i = 0; i < variables.count; i++)
        print_variable(shell, variables.items[i]);
    if (result != 0)
        return complain_of(&error);
    if (isatty(STDOUT_FILENO))
        say("nothing has changed yet; run: eval \"$(gpulease auto%s)\"", is_off ? " --off" : "");
    return 0;
}

const struct command auto_command = {
    .name = "auto",
    .operands = "",
    .summary = "print the exports after which every CUDA program takes a share by itself",
    .takes_request = true,
    .refuses = "late,mps,no-hook",
    .options =
        (const struct command_option[]){
            {"shell", 0, "NAME", "write for bash, zsh, fish or sh; default: the calling shell"},
            {"off", 0, NULL, "print what undoes it instead"},
            QUIET_OPTION,
            {0},
        },
    .run = run,
};
