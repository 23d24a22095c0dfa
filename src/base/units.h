/* Numbers, sizes, durations and ids, as people type and read them.
 * `what` names the option or key in messages. No parser depends on the locale. */
#pragma once

#include "base/clock.h"
#include "base/text.h"

#define LONGEST_DURATION (3650 * DAY)

int parse_integer(const char *what, const char *text, int least, int most, int *value,
                  struct gpulease_error *error);

/* NULL, yes, true, on or 1; no, false, off or 0. */
int parse_switch(const char *what, const char *text, bool *value, struct gpulease_error *error);

/* "10G", "10GiB", "1.5 gb". Units are binary, and only 0 may go without one. */
int parse_size(const char *what, const char *text, int64_t *bytes, struct gpulease_error *error);

/* "25%", in parts per million. */
int parse_percent(const char *what, const char *text, int32_t *ppm, struct gpulease_error *error);

/* "90s", "1h30m", "2 days", "1:30:00", "2-12:00:00". A bare number counts in bare_unit_ns; if that
 * is 0, it must be 0. */
int parse_duration(const char *what, const char *text, int64_t bare_unit_ns, int64_t *ns,
                   struct gpulease_error *error);

struct word size_text(int64_t bytes);  /* "1.5 GiB", "900 MiB" */
struct word duration_text(int64_t ns); /* "45s", "1h30m" */

struct word exact_duration_text(int64_t ns); /* "5400s", which reads back the same */

/* An id is 40 bits and never 0, written as eight letters and digits. */
#define ID_MASK ((UINT64_C(1) << 40) - 1)
struct word id_text(uint64_t id);
uint64_t id_parse(const char *text); /* 0 if the text is NULL or no id */

uint64_t random_id(void);
