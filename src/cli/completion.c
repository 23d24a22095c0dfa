/* Shell completions, written from the commands' own tables. */
#include "cli/completion.h"

#include "job/say.h"

#include <strings.h>

enum offer {
    OFFER_NOTHING,
    OFFER_FILES,
    OFFER_WORDS,
    OFFER_COMMAND
};

struct hint {
    enum offer offer;
    struct word words; /* space-separated */
};

void commands_visit(void (*visit)(const struct command *command))
{
    for (int i = 0; commands[i]; i++)
        visit(commands[i]);
}

/* Reads what to offer from the name that help gives a value: FILE, or a choice such as a|b. */
static struct hint hint_for(const char *name)
{
    struct hint hint = {OFFER_NOTHING};
    if (strchr(name, '|') && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz[|]")]) {
        hint.offer = OFFER_WORDS;
        for (; *name; name++)
            if (*name != '[' && *name != ']')
                text_append(hint.words.text, sizeof hint.words.text, "%c",
                            *name == '|' ? ' ' : *name);
    } else if (strstr(name, "FILE") || strstr(name, "DIR") || strstr(name, "FOLDER")) {
        hint.offer = OFFER_FILES;
    }
    return hint;
}

static struct hint hint_for_operands(const struct command *command)
{
    struct hint hint = hint_for(command->operands);
    if (command->takes_command && hint.offer == OFFER_NOTHING)
        hint.offer = OFFER_COMMAND;
    return hint;
}

/* Prints text for the inside of single quotes, with a backslash before each of `special`. */
static void put_quoted(const char *text, const char *special)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

/* bash: a table of what may follow each word, and one function that reads it. */

static void bash_offer(const char *word, struct hint hint)
{
    const char *offers[] = {"", "@files", hint.words.text, "@command"};
    printf(" [%s]='%s'", word, offers[hint.offer]);
}

static void bash_value(const struct command_option *option, void *context)
{
    (void)context;
    if (option->value)
        bash_offer(word_of("--%s", option->name).text, hint_for(option->value));
    if (option->value && option->letter)
        bash_offer(word_of("-%c", option->letter).text, hint_for(option->value));
}

static void bash_option(const struct command_option *option, void *context)
{
    (void)context;
    printf(" --%s", option->name);
}

static void bash_command(const struct command *command)
{
    printf("    names+=' %s'\n    [[ ${COMP_WORDS[1]} == %s ]] && options='", command->name,
           command->name);
    command_visit_options(command, bash_option, NULL);
    fputs("' after=(", stdout);
    bash_offer("operand", hint_for_operands(command));
    command_visit_options(command, bash_value, NULL);
    puts(" )");
}

static const char bash_head[] = "_gpulease() {\n"
                                "    local names options offer i last=operand\n"
                                "    local -A after=([operand]='')\n";

static const char bash_tail[] =
    "    for ((i = 2; i < COMP_CWORD; i++)); do\n"
    "        case $last,${COMP_WORDS[i]} in\n"
    "        -*,=) ;;\n"
    "        -*,*) last=operand ;;\n"
    "        *,--) options=; ((i++)); break ;;\n"
    "        *,-*) [[ ${after[${COMP_WORDS[i]}]+set} ]] && last=${COMP_WORDS[i]} ;;\n"
    "        *,:) ((i++)) ;;\n"
    "        *) [[ ${after[operand]} == @command ]] && options= && break ;;\n"
    "        esac\n"
    "    done\n"
    "    offer=${after[$last]}\n"
    "    [[ $2 == -* && $last == operand && $options ]] && offer=$options\n"
    "    ((COMP_CWORD == 1)) && offer=\"$names --help --version\"\n"
    "    if [[ $offer != @* ]]; then\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"$offer\" -- \"$2\")\n"
    "    elif [[ $offer == @command ]] && declare -F _command_offset >/dev/null; then\n"
    "        _command_offset \"$i\"\n"
    "    elif [[ $offer == @command && $2 != */* ]] && ((i == COMP_CWORD)); then\n"
    "        mapfile -t COMPREPLY < <(compgen -c -- \"$2\")\n"
    "    else\n"
    "        compopt -o default\n"
    "    fi\n"
    "}\n"
    "complete -F _gpulease gpulease\n";

/* zsh: a specification for _arguments. */

static void zsh_offer(const char *name, struct hint hint)
{
    struct word words = word_of("(%s)", hint.words.text);
    const char *actions[] = {" ", "_files", words.text, "_normal"};
    putchar(':');
    put_quoted(name, "\\:");
    printf(":%s", actions[hint.offer]);
}

static void zsh_option(const struct command_option *option, void *context)
{
    (void)context;
    const char *value = option->value;
    if (option->letter)
        printf(" \\\n        '*'{-%c%s,--%s%s}'[", option->letter, value ? "+" : "", option->name,
               value ? "=" : "");
    else
        printf(" \\\n        '*--%s%s[", option->name, value ? "=" : "");
    put_quoted(option->help, "\\[]:");
    putchar(']');
    if (value)
        zsh_offer(value, hint_for(value));
    putchar('\'');
}

static void zsh_command(const struct command *command)
{
    struct hint hint = hint_for_operands(command);
    printf("    names+=('%s:", command->name);
    put_quoted(command->summary, "\\");
    printf("')\n    [[ $name == %s ]] && specification=(", command->name);
    command_visit_options(command, zsh_option, NULL);
    if (*command->operands) {
        printf(" \\\n        '%s", hint.offer == OFFER_COMMAND ? "(-)*::" : "*");
        zsh_offer(command->operands, hint);
        putchar('\'');
    }
    puts(")");
}

static const char zsh_head[] = "#compdef gpulease\n"
                               "_gpulease() {\n"
                               "    local name=$words[2] names=() specification=()\n";

/* The last line suits both a file in $fpath and `source`. */
static const char zsh_tail[] =
    "    if ((CURRENT == 2)); then\n"
    "        _describe command names\n"
    "    else\n"
    "        shift words\n"
    "        ((CURRENT--))\n"
    "        _arguments -s -S : $specification\n"
    "    fi\n"
    "}\n"
    "if [[ $funcstack[1] == _gpulease ]]; then _gpulease; else compdef _gpulease gpulease; fi\n";

/* fish: a line for each option. Its argparse finds where a job's own words begin. */

static void fish_offer(struct hint hint)
{
    if (hint.offer == OFFER_FILES)
        fputs(" -F", stdout);
    else if (hint.offer == OFFER_WORDS)
        printf(" -a '%s'", hint.words.text);
    else if (hint.offer == OFFER_COMMAND)
        fputs(" -a '(__gpulease_complete_job)'", stdout);
}

static void fish_describe(const char *text)
{
    fputs(" -d '", stdout);
    put_quoted(text, "\\");
    puts("'");
}

static void fish_specify(const struct command_option *option, void *context)
{
    (void)context;
    struct word letter = option->letter ? word_of("%c/", option->letter) : (struct word){""};
    printf(" %s%s%s", letter.text, option->name, option->value ? "=" : "");
}

static void fish_option(const struct command_option *option, void *command_name)
{
    printf("complete -c gpulease -n '__gpulease_in %s; and not __gpulease_job >/dev/null' -l %s",
           (const char *)command_name, option->name);
    if (option->letter)
        printf(" -s %c", option->letter);
    if (option->value) {
        fputs(" -r", stdout);
        fish_offer(hint_for(option->value));
    }
    fish_describe(option->help);
}

static void fish_command(const struct command *command)
{
    printf("complete -c gpulease -n __fish_use_subcommand -a %s", command->name);
    fish_describe(command->summary);
    if (command->takes_command) {
        printf("set -g __gpulease_options_%s", command->name);
        command_visit_options(command, fish_specify, NULL);
        putchar('\n');
    }
    printf("complete -c gpulease -n '__gpulease_in %s'", command->name);
    fish_offer(hint_for_operands(command));
    putchar('\n');
    command_visit_options(command, fish_option, (void *)command->name);
}

static const char fish_head[] =
    "function __gpulease_in\n"
    "    set -l words (commandline -opc)\n"
    "    test \"$words[2]\" = $argv[1]\n"
    "end\n"
    "function __gpulease_job\n"
    "    set -l words (commandline -opc)\n"
    "    set -l options __gpulease_options_$words[2]\n"
    "    set -q $options; and argparse --stop-nonopt $$options -- $words[3..-1] 2>/dev/null\n"
    "    and set -q argv[1]; and string escape -- $argv\n"
    "end\n"
    "function __gpulease_complete_job\n"
    "    complete -C (string join -- ' ' (__gpulease_job) (commandline -ct))\n"
    "end\n"
    "complete -c gpulease -f\n";

static const struct shell {
    const char *name, *head;
    void (*put_command)(const struct command *command);
    const char *tail;
} shells[] = {
    {"bash", bash_head, bash_command, bash_tail},
    {"zsh", zsh_head, zsh_command, zsh_tail},
    {"fish", fish_head, fish_command, ""},
};

static int run(struct invocation *invocation)
{
    char **names = invocation->operands;
    if (!names[0] || names[1])
        return complain("completion takes one shell: bash, zsh or fish");
    for (const struct shell *shell = shells; shell < shells + LENGTH(shells); shell++) {
        if (strcasecmp(basename(names[0]), shell->name) == 0) {
            fputs(shell->head, stdout);
            commands_visit(shell->put_command);
            fputs(shell->tail, stdout);
            return 0;
        }
    }
    return complain("there are no completions for '%s'; write bash, zsh or fish", names[0]);
}

const struct command completion_command = {
    .name = "completion",
    .operands = "bash|zsh|fish",
    .summary = "print the completions for a shell",
    .run = run,
};
