#include "batch/list.h"

#include "base/text.h"

#include <inttypes.h>

#define UTF8_MARK "\xef\xbb\xbf"

static int fail_line(const struct list_reader *reader, const char *flaw,
                     struct gpulease_error *error)
{
    return fail(error, GPULEASE_INVALID, "line %" PRId64 " %s", reader->lines + 1, flaw);
}

/* As in the shell, a backslash that is escaped, or in a comment, continues nothing. */
static bool is_continued(const char *line, size_t length)
{
    size_t backslashes = 0;
    while (backslashes < length && line[length - 1 - backslashes] == '\\')
        backslashes++;
    return backslashes % 2 && *line != '#' && !strstr(line, " #") && !strstr(line, "\t#");
}

/* Returns whether that completes a command. */
static bool end_line(struct list_reader *reader, char **command)
{
    char *line = reader->text + reader->start;
    reader->text[reader->length] = '\0';
    reader->lines++;
    text_trim(line);
    size_t length = strlen(line);
    if (is_continued(line, length)) {
        reader->length = reader->start += length - 1;
        return false;
    }
    reader->length = reader->start = 0;
    *command = text_trim(reader->text);
    return **command && **command != '#';
}

static int take_text(struct list_reader *reader, unsigned char byte, char **command,
                     struct gpulease_error *error)
{
    bool ends_crlf = reader->is_after_cr && byte == '\n';
    reader->is_after_cr = byte == '\r';
    if (byte == '\n' || byte == '\r')
        return !ends_crlf && end_line(reader, command);
    if (byte == '\0')
        return fail_line(reader, "holds a NUL byte; save the list as UTF-8 text", error);
    if (reader->length == MAX_COMMAND_BYTES)
        return fail_line(
            reader,
            word_of("is past the limit of %d bytes; put it in a script", MAX_COMMAND_BYTES).text,
            error);
    reader->text[reader->length++] = (char)byte;
    /* On any line, since lists get concatenated. */
    size_t mark_size = strlen(UTF8_MARK);
    if (reader->length == mark_size && !reader->start &&
        memcmp(reader->text, UTF8_MARK, mark_size) == 0)
        reader->length = 0;
    return 0;
}

static int fail_utf16(const struct list_reader *reader, struct gpulease_error *error)
{
    return fail_line(reader, "is broken UTF-16; save the list as UTF-8 text", error);
}

static int take_unit(struct list_reader *reader, uint32_t point, char **command,
                     struct gpulease_error *error)
{
    bool is_first = point >> 10 == 0xd800 >> 10, is_second = point >> 10 == 0xdc00 >> 10;
    if (is_second != (reader->surrogate != 0))
        return fail_utf16(reader, error);
    if (is_second)
        point = 0x10000 + ((reader->surrogate & 0x3ff) << 10 | (point & 0x3ff));
    reader->surrogate = is_first ? point : 0;
    if (is_first)
        return 0;
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    int result = take_text(reader, leads[more] | point >> 6 * more, command, error);
    while (result == 0 && more--)
        result = take_text(reader, 0x80 | (point >> 6 * more & 0x3f), command, error);
    return result;
}

static int take_byte(struct list_reader *reader, unsigned char byte, char **command,
                     struct gpulease_error *error)
{
    /* A UTF-16 mark is made of two bytes that UTF-8 never has. */
    if (reader->encoding == LIST_UNDECIDED && byte >= 0xfe)
        reader->encoding = byte == 0xff ? LIST_UTF16_LITTLE : LIST_UTF16_BIG;
    else if (reader->encoding == LIST_UNDECIDED)
        reader->encoding = LIST_BYTES;
    if (reader->encoding == LIST_BYTES)
        return take_text(reader, byte, command, error);
    reader->has_half = !reader->has_half;
    if (reader->has_half) {
        reader->half = byte;
        return 0;
    }
    bool is_big = reader->encoding == LIST_UTF16_BIG;
    return take_unit(reader, is_big ? reader->half << 8 | byte : byte << 8 | reader->half, command,
                     error);
}

int list_read(struct list_reader *reader, const char **bytes, const char *end, char **command,
              struct gpulease_error *error)
{
    int result = 0;
    while (result == 0 && *bytes < end)
        result = take_byte(reader, (unsigned char)*(*bytes)++, command, error);
    return result;
}

int list_finish(struct list_reader *reader, char **command, struct gpulease_error *error)
{
    if (reader->has_half || reader->surrogate)
        return fail_utf16(reader, error);
    /* The second ends a last line that promises another. */
    int result = end_line(reader, command);
    return result ? result : end_line(reader, command);
}
