#include "job/unwrap.h"

#include "base/text.h"

#define MOST_NESTED_SHELLS 8
#define SEPARATORS ";&|()`\n"

struct search {
    bool (*visit)(char *const *argv, void *context);
    void *context;
    int depth;
};

static const struct wrapper {
    const char *names, *valued;
    int operands; /* its own, before the command */
} wrappers[] = {
    {"!,{,if,then,elif,else,while,until,do,nohup,setsid,exec,command,unbuffer", "-a"},
    {"env", "-u,--unset,-C,--chdir"},
    {"sudo,doas", "-u,--user,-g,--group,-C,-D,--chdir,-h,-p,-r,-t,-T,-U"},
    {"nice,ionice", "-n,-c,--adjustment,--class,--classdata"},
    {"time,stdbuf", "-f,--format,-o,--output,-i,-e"},
    {"numactl", "-C,-N,-m,-i,-p"},
    {"xargs", "-I,-n,-P,-L,-a,-d,-s"},
    {"timeout", "-s,--signal,-k,--kill-after", 1},
    {"taskset,chrt,flock", "-w,--timeout,-E", 1},
    {"conda,mamba,micromamba,uv,poetry,pixi", "-n,--name,-p,--prefix", 1},
};

/* In a group such as -Eu, only the last letter can have the next word for its value. */
static bool takes_next_word(const char *option, const char *valued)
{
    if (option[1] == '-')
        return text_lists(valued, option);
    for (const char *letter = option + 1; *letter; letter++)
        if (text_lists(valued, word_of("-%c", *letter).text))
            return !letter[1];
    return false;
}

char *const *skip_options(char *const *argv, const char *valued)
{
    for (argv++; *argv && **argv == '-'; argv++)
        argv += argv[1] && takes_next_word(*argv, valued);
    return argv;
}

/* Copies one word without its quotes. Returns where it ends in the text. */
static const char *take_word(const char *text, char **to)
{
    for (char quote = 0; *text && (quote || !strchr(" \t" SEPARATORS, *text)); text++) {
        if (quote ? *text == quote : *text == '"' || *text == '\'') {
            quote = (char)(quote ? 0 : *text);
            continue;
        }
        bool is_escaped = *text == '\\' && quote != '\'' && text[1];
        text += is_escaped;
        if (!is_escaped || *text != '\n')
            *(*to)++ = *text;
    }
    *(*to)++ = '\0';
    return text;
}

/* Fills argv with one simple command, whose words go to `to`. Returns the text after it. */
static const char *take_command(const char *text, char **argv, char *to)
{
    while (*(text += strspn(text, " \t")) && !strchr(SEPARATORS, *text)) {
        if (text_starts_with(text, "\\\n")) {
            text += 2;
        } else if (*text == '#') {
            text += strcspn(text, "\n");
        } else {
            *argv++ = to;
            text = take_word(text, &to);
        }
    }
    *argv = NULL;
    return text;
}

/* Whether the words that follow this command may be other than commands. */
static bool ends_search(char *const *argv, const char *rest)
{
    for (; *argv; argv++)
        if (strcmp(*argv, "case") == 0 || (strstr(*argv, "<<") && !strstr(*argv, "<<<")))
            return true;
    return text_starts_with(rest, "((");
}

static bool search_command(char *const *argv, struct search search);

// NOLINTBEGIN(misc-no-recursion): shells nest, up to MOST_NESTED_SHELLS
static bool search_text(const char *text, struct search search)
{
    auto_free char *words = malloc(strlen(text) + 1);
    auto_free char **argv = calloc(strlen(text) + 1, sizeof *argv);
    while (words && argv && *text) {
        text = take_command(text, argv, words);
        if (search_command(argv, search))
            return true;
        if (ends_search(argv, text))
            break;
        text += *text != '\0';
    }
    return false;
}

/* The text that a shell is given with -c, or NULL. */
static const char *find_shell_text(char *const *argv)
{
    if (!text_lists("sh,bash,dash,zsh,ksh,ash,fish,csh,tcsh", basename(*argv)))
        return NULL;
    char *const *operand = skip_options(argv, "-o,-O,--rcfile,--init-file");
    for (argv++; argv < operand; argv++)
        if (**argv == '-' && (*argv)[1] != '-' && strchr(*argv, 'c'))
            return *operand;
    return NULL;
}

/* Returns the command that the first word wraps; or argv itself if that is no wrapper. */
static char *const *skip_wrapper(char *const *argv)
{
    if (strcspn(*argv, "=") < strcspn(*argv, "/"))
        return argv + 1;
    bool only_looks_up = strcmp(*argv, "command") == 0 && argv[1] && text_lists("-v,-V", argv[1]);
    for (int i = 0; i < LENGTH(wrappers) && !only_looks_up; i++) {
        if (!text_lists(wrappers[i].names, basename(*argv)))
            continue;
        for (int skipped = 0; skipped <= wrappers[i].operands && *argv; skipped++)
            argv = skip_options(argv, wrappers[i].valued);
        break;
    }
    return argv;
}

static bool search_command(char *const *argv, struct search search)
{
    for (char *const *inner; *argv && (inner = skip_wrapper(argv)) != argv;)
        argv = inner;
    if (!*argv)
        return false;
    const char *text = find_shell_text(argv);
    if (!text)
        return search.visit(argv, search.context);
    return search.depth++ < MOST_NESTED_SHELLS && search_text(text, search);
}
// NOLINTEND(misc-no-recursion)

bool unwrap_commands(char *const *argv, bool (*visit)(char *const *argv, void *context),
                     void *context)
{
    return search_command(argv, (struct search){visit, context});
}
