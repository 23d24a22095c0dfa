#include "lease/trouble.h"

bool trouble_may_pass(int result)
{
    return result == GPULEASE_DRIVER || result == GPULEASE_STATE || result == GPULEASE_SYSTEM;
}

int trouble_blame_gpus(const struct machine *machine, int refusal, struct gpulease_error *error)
{
    if (machine->count && gpuset_count(machine_working(machine)) == machine->count)
        return refusal;
    if (error)
        error->code = GPULEASE_DRIVER;
    return GPULEASE_DRIVER;
}
