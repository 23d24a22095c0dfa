#include "batch/effects.h"

#include "base/hash.h"
#include "base/text.h"
#include "batch/words.h"

#include <stddef.h>

#define SEPARATORS ";&|\n)"

#define OPENERS "if,then,elif,else,while,until,do,{,!,time"
#define HEADERS "for,select,case,fi,done,esac,},function,coproc"
#define TESTS "[,test,true,false,:,break,continue"
#define READERS "read,mapfile,readarray,let,getopts"
#define DECLARERS "export,unset,declare,typeset,readonly"
#define SETTERS "set,shopt,setopt,shift,umask,ulimit,alias,unalias,deactivate,workon,module,ml"
#define MANAGERS "conda,mamba,micromamba,pyenv,spack,nvm"
#define SWITCHES "activate,deactivate,shell,load,unload,use"
#define FILE_TOOLS "mkdir,rmdir,rm,cp,mv,ln,chmod,tar,unzip"
#define STEADY_PROGRAMS "pwd,cd,dirname,basename,realpath,readlink,seq,expr,which,whoami," MANAGERS

/* The words between two operators. */
struct simple_command {
    const char *at, *end;
    bool is_piped, is_fallback; /* beside a |; after a || */
};

static struct word peek(struct simple_command *command)
{
    command->at += strspn(command->at, BLANK);
    struct word word = {""};
    memcpy(word.text, command->at,
           MIN(strcspn(command->at, BLANK SEPARATORS), sizeof word.text - 1));
    return word;
}

static struct word take(struct simple_command *command)
{
    struct word word = peek(command);
    command->at += strcspn(command->at, BLANK SEPARATORS);
    return word;
}

static bool holds(const struct simple_command *command, const char *text)
{
    return memmem(command->at, (size_t)(command->end - command->at), text, strlen(text));
}

static bool is_assignment(const char *word)
{
    const char *after = word + words_name_length(word);
    return after > word && (*after == '=' || text_starts_with(after, "+=") ||
                            (*after == '[' && strstr(after, "]=")));
}

static void note_change(struct effects *effects, const char *what)
{
    effects->changes = hash_text(effects->changes, what) | 1;
}

static void note_variable(struct effects *effects, struct word word, bool is_exported)
{
    word.text[words_name_length(word.text)] = '\0';
    if (!*word.text)
        return;
    text_append(effects->names, sizeof effects->names, "%s,", word.text);
    if (is_exported || getenv(word.text))
        note_change(effects, word.text);
}

static void note_variables(struct effects *effects, struct simple_command command,
                           bool are_exported)
{
    for (struct word word; *(word = take(&command)).text;)
        note_variable(effects, word, are_exported);
}

static void note_options(struct effects *effects, struct simple_command command)
{
    char sign = 0;
    for (struct word word; *(word = take(&command)).text && strcmp(word.text, "--") != 0;) {
        bool is_flags = strchr("-+", *word.text);
        sign = (char)(is_flags ? *word.text : sign);
        if (is_flags ? strchr(word.text, 'e') != NULL : strcmp(word.text, "errexit") == 0)
            effects->errexit = sign == '-' ? ERREXIT_SET : ERREXIT_CLEARED;
    }
}

/* Returns whether the command changes the shell's state. Its name has been taken. */
static bool note_builtin(struct effects *effects, const char *name, struct simple_command command)
{
    struct word next = peek(&command);
    if (text_lists("cd,pushd,popd", name)) {
        effects->returns_to_folder =
            effects->changes_folder && (!strcmp(name, "popd") || text_lists("-,..", next.text));
        effects->changes_folder = true;
    } else if (text_lists(DECLARERS, name) || text_lists(READERS, name)) {
        note_variables(effects, command, text_lists(DECLARERS, name));
    } else if (text_lists("source,.", name) || (!strcmp(name, "eval") && holds(&command, "$("))) {
        effects->does_more = true;
        note_change(effects, "source");
    } else if (text_lists(SETTERS, name) || (!strcmp(name, ":") && holds(&command, "=")) ||
               (text_lists(MANAGERS, name) && text_lists(SWITCHES, next.text))) {
        note_change(effects, name);
        if (!strcmp(name, "set"))
            note_options(effects, command);
    } else if (!strcmp(name, "trap") || (!strcmp(name, "exec") && strpbrk(next.text, "<>"))) {
        effects->is_one_time = true;
    } else if (text_starts_with(name, "((")) {
        note_variable(effects, word_of("%s", name + strspn(name, "(_")), false);
    } else {
        return false;
    }
    return true;
}

/* Whether it may be part of a change of state, as in `mkdir -p a && cd a || exit`. */
static bool is_incidental(struct effects *effects, const char *name, struct simple_command command)
{
    bool is_test = text_lists("[,test", name) || text_starts_with(name, "[[");
    bool prints = text_lists("echo,printf", name) &&
                  (effects->is_compound || command.is_fallback) &&
                  (!holds(&command, ">") || holds(&command, ">>2"));
    bool makes_folder = !strcmp(name, "mkdir") && !strcmp(peek(&command).text, "-p");
    effects->is_guard |= is_test && effects->commands == 1;
    effects->changes_files |= makes_folder;
    effects->does_more |= prints || makes_folder || !strcmp(name, "exit");
    return is_test || prints || makes_folder || text_lists(TESTS ",exit", name);
}

/* Returns the first word after those that only open a block, or "" if no command follows. */
static struct word skip_reserved(struct effects *effects, struct simple_command *command)
{
    for (;; take(command)) {
        struct word word = peek(command);
        bool is_header = text_lists(HEADERS, word.text) || text_starts_with(word.text, "for(");
        if (!is_header && !text_lists(OPENERS, word.text))
            return word;
        effects->is_compound |= strcmp(word.text, "time") != 0;
        effects->has_loop |= strcmp(word.text, "do") == 0;
        if (is_header)
            return (struct word){""};
    }
}

/* Returns whether the command changes the shell's state. */
static bool note_command(struct effects *effects, struct simple_command command)
{
    if (!*skip_reserved(effects, &command).text || *command.end == ')')
        return false;
    effects->commands++;
    struct simple_command whole = command;
    while (is_assignment(peek(&command).text))
        take(&command);
    struct word name = take(&command);
    if (!*name.text) {
        note_variables(effects, whole, false);
        return true;
    }
    if (!command.is_piped && note_builtin(effects, name.text, command)) {
        effects->does_more |= holds(&command, ">");
        return true;
    }
    effects->begins_with_wait |= effects->commands == 1 && !strcmp(name.text, "wait");
    if (command.is_piped || !is_incidental(effects, name.text, command)) {
        effects->has_program = true;
        effects->changes_files |= text_lists(FILE_TOOLS, name.text);
        effects->does_work |= !text_lists(FILE_TOOLS, name.text);
    }
    return false;
}

static bool begins_function(const char *text)
{
    text += strspn(text, BLANK);
    const char *after = text + strcspn(text, BLANK SEPARATORS "(=$\"<>");
    return text_starts_with(text, "function ") ||
           (after > text && text_starts_with(after + strspn(after, BLANK), "(_"));
}

static bool is_plain_exit(const char *text)
{
    struct simple_command command = {text};
    if (strcmp(take(&command).text, "exit") != 0)
        return false;
    struct word status = take(&command);
    return !*status.text || !strcmp(status.text, "0");
}

void effects_find(struct effects *effects, const struct outline *outline)
{
    const char *text = outline->text;
    memset(effects, 0, offsetof(struct effects, names) + 1);
    struct simple_command command = {text};
    bool is_leading = true, needs_more = false;
    while (*(command.at += strspn(command.at, BLANK "\n"))) {
        const char *end = command.end = command.at + strcspn(command.at, SEPARATORS);
        bool is_double = *end && end[1] == *end, pipes = *end == '|' && !is_double;
        command.is_piped |= pipes;
        uint64_t before = effects->changes;
        bool is_change = note_command(effects, command);
        is_leading &= is_change && !effects->is_compound && !effects->changes_folder &&
                      (*end == ';' || (*end == '&' && is_double));
        if (is_leading || effects->changes != before)
            effects->setup_length = is_leading ? (size_t)(end - text) : 0;
        effects->background_jobs += *end == '&' && !is_double;
        effects->is_sequence |= *end == ';';
        effects->is_compound |= *end == ')';
        needs_more = *end == '|' || (*end == '&' && is_double);
        command = (struct simple_command){end + (*end != '\0') + is_double, NULL, pipes,
                                          *end == '|' && is_double};
    }
    effects->is_compound |= needs_more || begins_function(text);
    effects->defines_function =
        begins_function(text) && text[words_trimmed_length(text) - 1] == '}';
    effects->is_guard &= strstr(text, "exit") != NULL;
    effects->ends_list = effects->commands == 1 && is_plain_exit(text);
}

bool effects_are_repeatable(const char *command, const struct outline *outline, size_t length)
{
    static const char *const changing[] = {"$$", "$RANDOM", "${RANDOM", "$SECONDS", "$EPOCH"};
    const char *text = outline->text;
    for (size_t i = 0; i < length; i++) {
        for (int c = 0; c < LENGTH(changing); c++)
            if (text_starts_with(text + i, changing[c]))
                return false;
        bool is_arithmetic = text_starts_with(text + i, "$((");
        if (is_arithmetic && strstr(text + i, "RANDOM"))
            return false;
        if (is_arithmetic || (text[i] != '`' && !text_starts_with(text + i, "$(")))
            continue;
        struct word program = peek(&(struct simple_command){command + i + 1 + (text[i] == '$')});
        program.text[strcspn(program.text, "`")] = '\0';
        if (!text_lists(STEADY_PROGRAMS, basename(program.text)))
            return false;
    }
    return true;
}
