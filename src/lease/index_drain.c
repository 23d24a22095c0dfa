#include "lease/index_drain.h"

struct word index_drain_name(const struct machine *machine, int g)
{
    return word_of("index-%d-of-%d", machine->gpus[g].index,
                   machine->gpus[machine->count - 1].index + 1);
}

gpuset index_drain_find(const struct folder *folder, gid_t admin_gid, const struct machine *machine)
{
    auto_free struct gpu *renamed = calloc((size_t)machine->count + 1, sizeof *renamed);
    if (!renamed)
        return gpuset_up_to(machine->count);
    for (int g = 0; g < machine->count; g++)
        text_copy(renamed[g].uuid, sizeof renamed[g].uuid, index_drain_name(machine, g).text);
    return drain_find(folder, admin_gid, &(struct machine){machine->count, renamed});
}
