#include "base/units.h"

#include "base/hash.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>
#include <sys/random.h>

#define LARGEST_SIZE (1024 * 1024 * GIB)

struct unit {
    const char *names;
    int64_t factor;
};

static const struct unit size_units[] = {
    {"b", 1},
    {"k,kb,ki,kib", 1024},
    {"m,mb,mi,mib", MIB},
    {"g,gb,gi,gib", GIB},
    {"t,tb,ti,tib", 1024 * GIB},
    {NULL, 0},
};

static const struct unit time_units[] = {
    {"ms", MILLISECOND},
    {"s,sec,secs,second,seconds", SECOND},
    {"m,min,mins,minute,minutes", MINUTE},
    {"h,hr,hrs,hour,hours", HOUR},
    {"d,day,days", DAY},
    {"w,week,weeks", 7 * DAY},
    {NULL, 0},
};

static const char *skip_space(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* For a number that is not negative. Cutting would make 4.35s a nanosecond short. */
static int64_t nearest(double number)
{
    return ((int64_t)(2 * number) + 1) / 2;
}

/* Each read_ function moves *text past what it read, and past any space around that. */
static bool read_decimal(const char **text, double *value)
{
    const char *next = skip_space(*text);
    double whole = 0, divisor = 1;
    int digits = 0;
    for (bool point = false; isdigit((unsigned char)*next) || (*next == '.' && !point); next++) {
        if (*next == '.') {
            point = true;
            continue;
        }
        whole = whole * 10 + (*next - '0');
        divisor *= point ? 10 : 1;
        digits++;
    }
    *value = whole / divisor;
    *text = skip_space(next);
    return digits > 0 && digits < 40;
}

static struct word read_word(const char **text)
{
    struct word word = {""};
    const char *next = skip_space(*text);
    for (int i = 0; i < LENGTH(word.text) - 1 && isalnum((unsigned char)*next); i++) {
        if (i > 0 && isdigit((unsigned char)*next))
            break;
        word.text[i] = (char)(*next++ | ' ');
    }
    *text = skip_space(next);
    return word;
}

/* Returns the unit's factor, or 0. */
static int64_t read_unit(const char **text, const struct unit *units)
{
    struct word word = read_word(text);
    while (units->names && !text_lists(units->names, word.text))
        units++;
    return units->factor;
}

int parse_integer(const char *what, const char *text, int least, int most, int *value,
                  struct gpulease_error *error)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *skip_space(end) || number < least || number > most)
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' is not a whole number from %d to %d",
                    what, text, least, most);
    *value = (int)number;
    return 0;
}

int parse_switch(const char *what, const char *text, bool *value, struct gpulease_error *error)
{
    const char *rest = text ? text : "yes";
    struct word word = read_word(&rest);
    bool yes = text_lists("yes,true,on,1", word.text);
    if (*rest || !(yes || text_lists("no,false,off,0", word.text)))
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' is neither yes nor no", what, text);
    *value = yes;
    return 0;
}

/* Shows the spelling that was probably meant: a point for a comma, and a unit. */
static int fail_size(const char *what, const char *text, struct gpulease_error *error)
{
    struct word meant = word_of("%s", skip_space(text));
    char *comma = strchr(meant.text, ',');
    if (comma && strspn(comma + 1, "0123456789") < 3)
        *comma = '.';
    const char *rest = meant.text;
    double number;
    bool numeric = read_decimal(&rest, &number);
    if (numeric && !*rest)
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' has no unit; write %sG or %sM", what,
                    text, meant.text, meant.text);
    if (numeric && read_unit(&rest, size_units) && !*rest)
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' has a comma; write %s", what, text,
                    meant.text);
    return fail(error, GPULEASE_INVALID, "%s: '%.64s' is not a size; write 512M, 1.5G or 10GiB",
                what, text);
}

int parse_size(const char *what, const char *text, int64_t *bytes, struct gpulease_error *error)
{
    const char *rest = text;
    double number;
    if (!read_decimal(&rest, &number))
        return fail_size(what, text, error);
    int64_t factor = number == 0 && !*rest ? 1 : read_unit(&rest, size_units);
    if (!factor || *rest)
        return fail_size(what, text, error);
    if (number * (double)factor > (double)LARGEST_SIZE)
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' is above the limit of 1024T", what, text);
    *bytes = (int64_t)(number * (double)factor);
    return 0;
}

int parse_percent(const char *what, const char *text, int32_t *ppm, struct gpulease_error *error)
{
    const char *rest = text;
    double number;
    if (!read_decimal(&rest, &number) || *rest != '%' || *skip_space(rest + 1) || number < 0.01 ||
        number > 100)
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' is not a percentage from 0.01%% to 100%%",
                    what, text);
    *ppm = (int32_t)nearest(number * 10000);
    return 0;
}

/* Reads H:MM:SS, or Slurm's D-H, D-H:MM or D-H:MM:SS. */
static int read_clock(const char *what, const char *text, double *total,
                      struct gpulease_error *error)
{
    static const int64_t factors[] = {DAY, HOUR, MINUTE, SECOND};
    const char *rest = skip_space(text);
    int first = strchr(text, '-') ? 0 : 1, place = first;
    long numbers[LENGTH(factors)] = {0};
    bool is_valid = true;
    for (;; place++, rest++) {
        char *end;
        numbers[place] = strtol(rest, &end, 10);
        is_valid &= isdigit((unsigned char)*rest) &&
                    (place == first || numbers[place] < factors[place - 1] / factors[place]);
        *total += (double)numbers[place] * (double)factors[place];
        rest = end;
        if (place == LENGTH(factors) - 1 || *rest != (place ? ':' : '-'))
            break;
    }
    if (!*skip_space(rest) && first == 1 && place == 2 && isdigit((unsigned char)rest[-1]))
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' is ambiguous; write %ldh%ldm or %ldm%lds",
                    what, text, numbers[1], numbers[2], numbers[1], numbers[2]);
    if (!is_valid || *skip_space(rest))
        return fail(error, GPULEASE_INVALID,
                    "%s: '%.64s' is not a duration; write 1h30m, 1:30:00 or 2-12:00:00", what,
                    text);
    return 0;
}

int parse_duration(const char *what, const char *text, int64_t bare_unit_ns, int64_t *ns,
                   struct gpulease_error *error)
{
    const char *rest = text;
    double number, total = 0;
    bool is_numeric = read_decimal(&rest, &number);
    if (is_numeric && (*rest == ':' || *rest == '-')) {
        int result = read_clock(what, text, &total, error);
        if (result < 0)
            return result;
    } else if (is_numeric && !*rest) {
        if (number > 0 && !bare_unit_ns)
            return fail(error, GPULEASE_INVALID, "%s: '%.64s' has no unit; add s, m, h or d", what,
                        text);
        total = number * (double)bare_unit_ns;
    } else {
        rest = text;
        do {
            int64_t factor = read_decimal(&rest, &number) ? read_unit(&rest, time_units) : 0;
            if (!factor)
                return fail(error, GPULEASE_INVALID,
                            "%s: '%.64s' is not a duration; write 90s, 10m, 1h30m or 2d", what,
                            text);
            total += number * (double)factor;
        } while (*rest);
    }
    if (total > (double)LONGEST_DURATION)
        return fail(error, GPULEASE_INVALID, "%s: '%.64s' is above the limit of 3650d", what, text);
    *ns = nearest(total);
    return 0;
}

struct word size_text(int64_t bytes)
{
    int64_t tenths = (bytes + GIB / 20) / (GIB / 10);
    if (bytes < GIB - MIB / 2)
        return word_of("%" PRId64 " MiB", (bytes + MIB / 2) / MIB);
    if (tenths % 10 == 0)
        return word_of("%" PRId64 " GiB", tenths / 10);
    return word_of("%" PRId64 ".%" PRId64 " GiB", tenths / 10, tenths % 10);
}

struct word duration_text(int64_t ns)
{
    static const struct unit steps[] = {{"d", DAY}, {"h", HOUR}, {"m", MINUTE}, {"s", SECOND}};
    for (int i = 0; i < LENGTH(steps); i++) {
        if (ns < steps[i].factor)
            continue;
        struct word word = word_of("%" PRId64 "%s", ns / steps[i].factor, steps[i].names);
        int64_t rest = i + 1 < LENGTH(steps) ? ns % steps[i].factor / steps[i + 1].factor : 0;
        if (rest)
            text_append(word.text, sizeof word.text, "%" PRId64 "%s", rest, steps[i + 1].names);
        return word;
    }
    return ns < MILLISECOND ? word_of("0s") : word_of("%" PRId64 "ms", ns / MILLISECOND);
}

struct word exact_duration_text(int64_t ns)
{
    return ns % SECOND ? word_of("%" PRId64 ".%09" PRId64 "s", ns / SECOND, ns % SECOND)
                       : word_of("%" PRId64 "s", ns / SECOND);
}

static const char id_digits[] = "0123456789abcdefghjkmnpqrstvwxyz";

struct word id_text(uint64_t id)
{
    struct word word = {""};
    for (int i = 7; i >= 0; i--, id >>= 5)
        word.text[i] = id_digits[id & 31];
    return word;
}

uint64_t id_parse(const char *text)
{
    if (!text)
        return 0;
    uint64_t id = 0;
    text = skip_space(text);
    for (int i = 0; i < 8; i++) {
        const char *digit =
            isalnum((unsigned char)text[i]) ? strchr(id_digits, text[i] | ' ') : NULL;
        if (!digit)
            return 0;
        id = id << 5 | (uint64_t)(digit - id_digits);
    }
    return *skip_space(text + 8) ? 0 : id;
}

uint64_t random_id(void)
{
    uint64_t id = 0;
    if (getrandom(&id, sizeof id, GRND_NONBLOCK) < 0)
        id = hash_bytes((uint64_t)getpid(), &(int64_t){now_ns()}, sizeof(int64_t));
    return MAX(id & ID_MASK, 1);
}
