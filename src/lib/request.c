/* The public calls that make a request. */
#include "policy/request.h"

#include <ctype.h>

struct gpulease_request *gpulease_request_new(void)
{
    struct gpulease_request *request = malloc(sizeof *request);
    if (request)
        request_init(request);
    return request;
}

void gpulease_request_free(struct gpulease_request *request)
{
    free(request);
}

int gpulease_request_set(struct gpulease_request *request, const char *option, const char *value,
                         struct gpulease_error *error)
{
    struct word name = word_of("%s", option + strspn(option, "-"));
    for (char *c = name.text; *c; c++)
        *c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
    const struct request_option *known = request_find_option(name.text);
    return request_set(request, name.text, known ? known->name : option, value, error);
}

const char *gpulease_request_option(int i)
{
    for (const struct request_option *known = request_options; known->name; known++)
        if (i-- == 0)
            return known->name;
    return NULL;
}
