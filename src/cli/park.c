#include "lease/park.h"
#include "base/units.h"
#include "cli/command.h"
#include "detach/id_lookup.h"
#include "job/say.h"

static int park_one(const struct folder *folder, uint64_t id, struct gpulease_error *error)
{
    bool is_waiter = false;
    int result = park_request(folder, id, &is_waiter, error);
    if (result == 0)
        say("%s is %s until `gpulease resume %s`", id_text(id).text,
            is_waiter ? "held back" : "parked", id_text(id).text);
    return result;
}

static int resume_one(const struct folder *folder, uint64_t id, struct gpulease_error *error)
{
    int result = park_withdraw(folder, id, error);
    if (result == 0)
        say("%s carries on as soon as a GPU is free for it", id_text(id).text);
    return result;
}

static int for_each_id(const struct invocation *invocation,
                       int (*act)(const struct folder *folder, uint64_t id,
                                  struct gpulease_error *error))
{
    struct gpulease_error error;
    auto_folder struct folder folder = FOLDER_CLOSED;
    int status = 0;
    if (!*invocation->operands)
        return complain("give the id of a job or a waiter, which `gpulease status` shows");
    if (folder_open(&folder, &error) < 0)
        return complain_of(&error);
    for (char **name = invocation->operands; *name; name++) {
        uint64_t id;
        if (id_lookup(*name, IDS_LIVE, &id, &error) < 0 || act(&folder, id, &error) < 0)
            status = complain_of(&error);
    }
    return status;
}

static int park(struct invocation *invocation)
{
    return for_each_id(invocation, park_one);
}

static int resume(struct invocation *invocation)
{
    return for_each_id(invocation, resume_one);
}

const struct command park_command = {
    .name = "park",
    .operands = "ID...",
    .summary = "move jobs off their GPUs into host memory, or hold waiters back, until resume",
    .options = (const struct command_option[]){QUIET_OPTION, {0}},
    .run = park,
};

const struct command resume_command = {
    .name = "resume",
    .operands = "ID...",
    .summary = "let parked jobs carry on, as soon as their GPUs are free",
    .options = (const struct command_option[]){QUIET_OPTION, {0}},
    .run = resume,
};
