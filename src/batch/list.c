#include "batch/list.h"

#include "base/text.h"

#include <inttypes.h>

#define UTF8_MARK "\xef\xbb\xbf"

static enum list_result fail_line(const struct list_reader *reader, const char *flaw,
                                  struct gpulease_error *error)
{
    error_set(error, GPULEASE_INVALID, "line %" PRId64 " %s", reader->lines + 1, flaw);
    return LIST_BROKEN;
}

static enum list_result end_line(struct list_reader *reader)
{
    reader->text[reader->length] = '\0';
    reader->length = 0;
    reader->lines++;
    return LIST_LINE;
}

static enum list_result take_text(struct list_reader *reader, unsigned char byte,
                                  struct gpulease_error *error)
{
    bool ends_crlf = reader->is_after_cr && byte == '\n';
    reader->is_after_cr = byte == '\r';
    if (byte == '\n' || byte == '\r')
        return ends_crlf ? LIST_NO_LINE : end_line(reader);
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
    if (reader->length == mark_size && memcmp(reader->text, UTF8_MARK, mark_size) == 0)
        reader->length = 0;
    return LIST_NO_LINE;
}

static enum list_result fail_utf16(const struct list_reader *reader, struct gpulease_error *error)
{
    return fail_line(reader, "is broken UTF-16; save the list as UTF-8 text", error);
}

static enum list_result take_unit(struct list_reader *reader, uint32_t point,
                                  struct gpulease_error *error)
{
    bool is_first = point >> 10 == 0xd800 >> 10, is_second = point >> 10 == 0xdc00 >> 10;
    if (is_second != (reader->surrogate != 0))
        return fail_utf16(reader, error);
    if (is_second)
        point = 0x10000 + ((reader->surrogate & 0x3ff) << 10 | (point & 0x3ff));
    reader->surrogate = is_first ? point : 0;
    if (is_first)
        return LIST_NO_LINE;
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    enum list_result result = take_text(reader, leads[more] | point >> 6 * more, error);
    while (result == LIST_NO_LINE && more--)
        result = take_text(reader, 0x80 | (point >> 6 * more & 0x3f), error);
    return result;
}

static enum list_result take_byte(struct list_reader *reader, unsigned char byte,
                                  struct gpulease_error *error)
{
    /* A UTF-16 mark is made of two bytes that UTF-8 never has. */
    if (reader->encoding == LIST_UNDECIDED && byte >= 0xfe)
        reader->encoding = byte == 0xff ? LIST_UTF16_LITTLE : LIST_UTF16_BIG;
    else if (reader->encoding == LIST_UNDECIDED)
        reader->encoding = LIST_BYTES;
    if (reader->encoding == LIST_BYTES)
        return take_text(reader, byte, error);
    reader->has_half = !reader->has_half;
    if (reader->has_half) {
        reader->half = byte;
        return LIST_NO_LINE;
    }
    bool is_big = reader->encoding == LIST_UTF16_BIG;
    return take_unit(reader, is_big ? reader->half << 8 | byte : byte << 8 | reader->half, error);
}

enum list_result list_read(struct list_reader *reader, const char **bytes, const char *end,
                           struct gpulease_error *error)
{
    enum list_result result = LIST_NO_LINE;
    while (result == LIST_NO_LINE && *bytes < end)
        result = take_byte(reader, (unsigned char)*(*bytes)++, error);
    return result;
}

enum list_result list_finish(struct list_reader *reader, struct gpulease_error *error)
{
    if (reader->has_half || reader->surrogate)
        return fail_utf16(reader, error);
    return reader->length ? end_line(reader) : LIST_NO_LINE;
}
