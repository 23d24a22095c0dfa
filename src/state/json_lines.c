#include "state/json_lines.h"

/* More could overflow. */
#define MOST_DIGITS 18

struct cursor {
    const char *at, *end;
};

static bool skip(struct cursor *cursor, const char *text)
{
    const char *at = cursor->at;
    for (; *text; text++)
        if (at == cursor->end || *at++ != *text)
            return false;
    cursor->at = at;
    return true;
}

/* Skips a string of printable ASCII with no escapes, and gives what is between its quotes. */
static bool skip_plain(struct cursor *cursor, const char **text, size_t *size)
{
    if (cursor->at == cursor->end || *cursor->at != '"')
        return false;
    const char *at = *text = cursor->at + 1;
    while (at < cursor->end && (signed char)*at >= ' ' && *at != '"' && *at != '\\')
        at++;
    if (at == cursor->end || *at != '"')
        return false;
    *size = (size_t)(at - *text);
    cursor->at = at + 1;
    return true;
}

static json_t *read_string(struct cursor *cursor)
{
    const char *text;
    size_t size;
    if (skip_plain(cursor, &text, &size))
        return json_stringn_nocheck(text, size);
    json_error_t error;
    json_t *string = json_loadb(cursor->at, (size_t)(cursor->end - cursor->at),
                                JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &error);
    cursor->at += string ? error.position : 0;
    return string;
}

static json_t *read_integer(struct cursor *cursor, json_t *old)
{
    const char *first = cursor->at, *at = first, *end = cursor->end;
    json_int_t number = 0;
    while (at < end && at - first < MOST_DIGITS && *at >= '0' && *at <= '9')
        number = number * 10 + (*at++ - '0');
    if (at == first || (*first == '0' && at - first > 1))
        return NULL;
    cursor->at = at;
    return json_integer_set(old, number) == 0 ? json_incref(old) : json_integer(number);
}

static json_t *read_scalar(struct cursor *cursor, json_t *old)
{
    if (cursor->at < cursor->end && *cursor->at == '"')
        return read_string(cursor);
    if (skip(cursor, "null"))
        return json_null();
    if (skip(cursor, "false"))
        return json_false();
    return skip(cursor, "true") ? json_true() : read_integer(cursor, old);
}

/* Gives a new reference, to `old` if that could take the value. NULL leaves the line to jansson. */
static json_t *read_value(struct cursor *cursor, json_t *old)
{
    if (!skip(cursor, "["))
        return read_scalar(cursor, old);
    if (json_array_clear(old) < 0)
        return NULL;
    do
        if (json_array_append_new(old, read_scalar(cursor, NULL)) < 0)
            return NULL;
    while (skip(cursor, ","));
    return skip(cursor, "]") ? json_incref(old) : NULL;
}

/* Overwrites the object's values, if the text has the same keys and no white space. */
static bool refill(json_t *object, struct cursor *cursor)
{
    const char *separator = "{", *key;
    size_t size;
    for (void *member = json_object_iter(object); member;
         member = json_object_iter_next(object, member), separator = ",") {
        const char *known = json_object_iter_key(member);
        if (!skip(cursor, separator) || !skip_plain(cursor, &key, &size) ||
            strncmp(known, key, size) != 0 || known[size] || !skip(cursor, ":") ||
            json_object_iter_set_new(object, member,
                                     read_value(cursor, json_object_iter_value(member))) < 0)
            return false;
    }
    return json_object_size(object) && skip(cursor, "}") && cursor->at == cursor->end;
}

void json_lines_parse(json_t **last, const char *text, size_t size)
{
    if (refill(*last, &(struct cursor){text, text + size}))
        return;
    json_decref(*last);
    *last = json_loadb(text, size, 0, NULL);
}
