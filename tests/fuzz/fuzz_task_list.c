/* A task list gives the same commands however its bytes are cut up, each is one line that is no
 * comment, and any of them comes back whole from being quoted as a word. */
#include "base/hash.h"
#include "batch/list.h"
#include "batch/words.h"
#include "fuzz.h"

#include <stddef.h>

static void check_quoting(const char *word)
{
    auto_free char *quoted = NULL;
    size_t size;
    FILE *file = open_memstream(&quoted, &size);
    REQUIRE(file);
    fputs("program ", file);
    words_quote(file, word);
    fclose(file);
    auto_free char **words = words_split(quoted);
    REQUIRE(words && words[1] && strcmp(words[1], word) == 0 && !words[2]);
}

/* Returns a hash of the commands, and of how the list ended. */
static uint64_t read_in_pieces(const char *bytes, const char *end, ptrdiff_t piece)
{
    static struct list_reader reader;
    memset(&reader, 0, offsetof(struct list_reader, text));
    uint64_t hash = 0;
    for (bool is_last = false; !is_last;) {
        struct gpulease_error error;
        char *command;
        is_last = bytes == end;
        int result =
            is_last ? list_finish(&reader, &command, &error)
                    : list_read(&reader, &bytes, bytes + MIN(piece, end - bytes), &command, &error);
        if (!succeeded(result, &error))
            return hash_text(hash, error.message);
        if (result) {
            REQUIRE(*command && !strchr("# \t", *command) && !strpbrk(command, "\r\n"));
            free(words_split(command));
            check_quoting(command);
            hash = hash_text(hash, command);
        }
    }
    return hash;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    REQUIRE(read_in_pieces(bytes, bytes + size, 1) ==
            read_in_pieces(bytes, bytes + size, PTRDIFF_MAX));
    return 0;
}
