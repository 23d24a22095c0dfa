/* gpulease's conventions in JSON: text is cleaned, and the unknown is null. */
#pragma once

#include "base/clock.h"
#include "base/units.h"

#include <jansson.h>

#define auto_json __attribute__((cleanup(json_decrefp)))

/* Takes over `value`. */
static inline void json_put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new_nocheck(object, key, value);
}

static inline json_t *json_known(int64_t number)
{
    return number == UNKNOWN ? json_null() : json_integer(number);
}

/* A time of now_ns's clock, in milliseconds since 1970. NEVER is null. */
static inline json_t *json_moment(int64_t time_ns)
{
    return time_ns == NEVER ? json_null() : json_integer(epoch_ms(time_ns));
}

/* Empty text is null. */
static inline json_t *json_text(const char *text)
{
    char clean[1024];
    text_clean(clean, sizeof clean, text);
    return *clean ? json_string_nocheck(clean) : json_null();
}

static inline json_t *json_id(uint64_t id)
{
    return id ? json_string_nocheck(id_text(id).text) : json_null();
}

/* The elements of an array, which may be NULL. */
#define for_each_element(element, array)                                                  \
    for (size_t element##_at = 0, element##_once = 1; element##_once; element##_once = 0) \
        for (json_t * (element); ((element) = json_array_get(array, element##_at)); element##_at++)

/* "" for null. */
static inline const char *field_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* UNKNOWN for null. */
static inline int64_t field_number(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : UNKNOWN;
}

static inline bool field_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static inline bool field_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(field_text(object, key), text) == 0;
}
