/* Whatever options are accepted, a line each, make a record that others accept too. Those that
 * `set` accepts mean the same to it. */
#include "fuzz.h"
#include "lease/change.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_free char *text = text_of(data, size);
    struct gpulease_request request;
    struct gpulease_error error;
    request_init(&request);
    for (char *rest = text, *value; (value = strsep(&rest, "\n"));) {
        const char *name = strsep(&value, "=");
        struct terms before = request.terms;
        if (!succeeded(gpulease_request_set(&request, name, value, &error), &error))
            REQUIRE(memcmp(&before, &request.terms, sizeof before) == 0);
        struct change change = {0};
        succeeded(change_set(&change, name, name, value, &error), &error);
        struct gpulease_request changed = request;
        change_apply(&change, &changed);
        REQUIRE(changed.time_ns == request.time_ns && strcmp(changed.label, request.label) == 0 &&
                changed.terms.priority == request.terms.priority);
    }
    REQUIRE(request.terms.share || !(terms_have_promise(&request.terms) || request.terms.mps));
    REQUIRE(request.wait_ns >= 0 && request.time_ns > 0);

    struct record record = {
        .head = {.id = 1, .kind = RECORD_WAITING, .terms = request.terms, .gpu_count = 1},
        .gpus = {{.uuid = "GPU-1"}}};
    text_copy(record.head.label, sizeof record.head.label, request.label);
    record_write(-1, &record); /* for the checksum */
    REQUIRE(record_check(&record, sizeof record) && is_clean(record.head.label));
    return 0;
}
