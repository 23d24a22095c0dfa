/* CUDA_VISIBLE_DEVICES shows no GPU twice, and hides them all only for a reason that can be given.
 * What follows a complete list can add GPUs or hide them all, but never changes the first ones. */
#include "fuzz.h"
#include "policy/visible.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct machine *machine = machine_of_eight();
    auto_free char *text = text_of(data, size);
    struct visible visible = visible_parse(machine, text);
    gpuset set = order_set(&visible.order);
    REQUIRE(set <= 0xff && gpuset_count(set) == visible.order.count);
    REQUIRE(set || visible.flaw[0]);

    char *comma = strrchr(text, ',');
    if (!comma || !set)
        return 0;
    *comma = '\0';
    struct order shorter = visible_parse(machine, text).order;
    REQUIRE(shorter.count == visible.order.count || shorter.count == visible.order.count - 1);
    REQUIRE(memcmp(shorter.gpus, visible.order.gpus, (size_t)shorter.count) == 0);
    return 0;
}
