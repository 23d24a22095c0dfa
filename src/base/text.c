#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>

static bool is_harmless(uint32_t point)
{
    return !(point < 0x20 || (point >= 0x7f && point < 0xa0) ||      /* controls */
             (point >= 0x2028 && point <= 0x202e) ||                 /* line ends, direction */
             point == 0x61c || point == 0x200e || point == 0x200f || /* direction */
             (point >= 0x2066 && point <= 0x2069) ||                 /* direction */
             (point >= 0xd800 && point <= 0xdfff) || point > 0x10ffff);
}

/* The length of the harmless UTF-8 character at `text`, or 0. */
static size_t harmless_length(const unsigned char *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*text < 0x80)
        return is_harmless(*text);
    if (*text < 0xc0 || *text >= 0xf8)
        return 0;
    size_t length = 2 + (*text >= 0xe0) + (*text >= 0xf0);
    uint32_t point = *text & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text[i] & 0x3f);
    }
    return point >= least[length] && is_harmless(point) ? length : 0;
}

void text_clean(char *to, size_t size, const char *from)
{
    size_t used = 0;
    for (const unsigned char *next = (const unsigned char *)from; *next;) {
        size_t length = harmless_length(next);
        if (used + (length ? length : 4) >= size)
            break;
        if (!length)
            used += (size_t)snprintf(to + used, 5, "\\x%02x", *next++);
        while (length--)
            to[used++] = (char)*next++;
    }
    to[used] = '\0';
}

void text_copy(char *to, size_t size, const char *from)
{
    size_t length = strnlen(from, size - 1);
    memcpy(to, from, length);
    to[length] = '\0';
}

void text_append(char *to, size_t size, const char *format, ...)
{
    size_t used = strlen(to);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(to + used, size - used, format, arguments);
    va_end(arguments);
}

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t end = strlen(text); end && isspace((unsigned char)text[end - 1]);)
        text[--end] = '\0';
    return text;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_lists(const char *list, const char *word)
{
    while (list && *list) {
        size_t length = strcspn(list, ",");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
        list += length + (list[length] == ',');
    }
    return false;
}

struct word word_of(const char *format, ...)
{
    struct word word;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(word.text, sizeof word.text, format, arguments);
    va_end(arguments);
    return word;
}

int text_count_listed(const char *list)
{
    int count = 1;
    while ((list = strchr(list, ',')) && list++)
        count++;
    return count;
}
