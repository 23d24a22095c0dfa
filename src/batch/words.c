#include "batch/words.h"

#include "base/text.h"

#include <ctype.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%"

/* Those of dash, bash and BusyBox, any of which may be /bin/sh. The programs `true` and `false`
 * cannot be told from theirs. */
#define BUILTINS                                                                                  \
    ".,:,alias,bg,bind,break,builtin,caller,case,cd,chdir,command,compgen,complete,compopt,"      \
    "continue,coproc,declare,dirs,disown,do,done,echo,elif,else,enable,esac,eval,exec,exit,"      \
    "export,fc,fg,fi,for,function,getopts,hash,help,history,if,in,jobs,kill,let,local,logout,"    \
    "mapfile,popd,printf,pushd,pwd,read,readarray,readonly,return,select,set,shift,shopt,source," \
    "suspend,test,then,time,times,trap,type,typeset,ulimit,umask,unalias,unset,until,wait,while"

void words_quote(FILE *to, const char *word)
{
    if (*word && !word[strspn(word, PLAIN)]) {
        fputs(word, to);
        return;
    }
    fputc('\'', to);
    for (; *word; word++) {
        if (*word == '\'')
            fputs("'\\'", to);
        fputc(*word, to);
    }
    fputc('\'', to);
}

/* Copies one word. Returns where it ends, or NULL if it takes a shell. */
static const char *copy_word(const char *from, char **to)
{
    while (*from && !strchr(BLANK, *from)) {
        const char *closing = *from == '\'' ? strchr(from + 1, '\'') : NULL;
        if (closing) {
            *to = mempcpy(*to, from + 1, (size_t)(closing - from - 1));
            from = closing + 1;
        } else if (strchr(PLAIN, *from) || text_starts_with(from, "\\'")) {
            from += *from == '\\';
            *(*to)++ = *from++;
        } else {
            return NULL;
        }
    }
    *(*to)++ = '\0';
    return from;
}

char **words_split(const char *command)
{
    size_t length = strlen(command), most = length / 2 + 2;
    char **argv = malloc(most * sizeof *argv + length + 1), **word = argv;
    if (!argv)
        return NULL;
    char *next = (char *)(argv + most);
    while (*(command += strspn(command, BLANK))) {
        *word++ = next;
        command = copy_word(command, &next);
        if (!command) {
            free(argv);
            return NULL;
        }
    }
    *word = NULL;
    return argv;
}

bool words_is_builtin(const char *name)
{
    return strchr(name, '=') || text_lists(BUILTINS, name);
}

size_t words_name_length(const char *text)
{
    size_t length = 0;
    while (text[length] == '_' || isalpha((unsigned char)text[length]) ||
           (length && isdigit((unsigned char)text[length])))
        length++;
    return length;
}

size_t words_trimmed_length(const char *text)
{
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    return length;
}
