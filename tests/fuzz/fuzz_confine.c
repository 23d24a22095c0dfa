/* Whatever a program makes of CUDA_VISIBLE_DEVICES, it gets only its lease's GPUs, each at most
 * once, and is left as it is if it asks for those again. */
#include "fuzz.h"
#include "policy/confine.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const uuids[] = {"GPU-aa", "GPU-bb", "GPU-bc"};
    const struct lease_gpus lease = {"GPU-aa,GPU-bb,GPU-bc", "1,3,6"};
    auto_free char *text = text_of(data, size);
    struct confinement first, second;
    confine(text, lease, size % 2, &first);
    int count = 0;
    for (int i = 0; i < LENGTH(uuids); i++)
        count += text_lists(first.uuids, uuids[i]);
    if (!*first.uuids)
        return 0;
    REQUIRE(count == text_count_listed(first.uuids) && count == text_count_listed(first.numbers));

    confine(first.numbers, lease, false, &second);
    REQUIRE(!second.is_redirected && strcmp(first.uuids, second.uuids) == 0);
    return 0;
}
