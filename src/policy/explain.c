#include "policy/explain.h"

static const char *const obstacle_words[OBSTACLE_COUNT] = {
    [NO_OBSTACLE] = "free",
    [OBSTACLE_LEASED] = "leased",
    [OBSTACLE_FULL] = "at the limit of leases",
    [OBSTACLE_MEMORY] = "short of memory",
    [OBSTACLE_RESERVED] = "kept for an earlier request",
    [OBSTACLE_UNRECORDED] =
        "held by a lease in another state folder (GPULEASE_DIR), or whose record is missing",
    [OBSTACLE_DRAINED] = "drained",
    [OBSTACLE_USER_LIMIT] = "over the limit for one user",
    [OBSTACLE_LEAVE_FREE] = "left free for outsiders",
    [OBSTACLE_OUTSIDER] = "used outside gpulease",
    [OBSTACLE_UNEXPLAINED] =
        "holding memory with no visible owner (unexplained_memory in the settings allows more)",
    [OBSTACLE_ENDING] = "used by a process that is dying or cannot be seen",
    [OBSTACLE_COOLDOWN] = "in cooldown after another user's outside use",
    [OBSTACLE_CONTEXTS] = "crowded with idle CUDA contexts until their processes exit",
};

void explain_verdict(const struct world *world, const struct waiter *waiter, char *text,
                     size_t size)
{
    const struct verdict *verdict = &waiter->verdict;
    if (waiter->is_held_back) {
        text_copy(text, size, "held back by its owner until `gpulease resume`");
        return;
    }
    if (verdict->kind == VERDICT_PREEMPT) {
        snprintf(text, size, "GPU%s %s being vacated for it",
                 plural(gpuset_count(verdict->vacated)),
                 gpuset_text(&world->machine, verdict->vacated).text);
        return;
    }
    if (verdict->kind == VERDICT_START || verdict->kind == VERDICT_UNRESPONSIVE) {
        text_copy(text, size,
                  waiter->unresponsive ? "stopped or not answering, so others pass it"
                                       : "starting");
        return;
    }
    text[0] = '\0';
    if (verdict->behind)
        text_append(text, size, "behind %d like it; ", verdict->behind);
    if (waiter->is_preemptible)
        text_append(text, size, "preemptible, so others go first; ");
    if (verdict->kind == VERDICT_PASS)
        text_append(text, size, "lets others pass until older leases end; ");
    if (verdict->needs > 1)
        text_append(text, size, "needs %d; ", verdict->needs);
    const char *joint = "";
    for (int obstacle = 0; obstacle < OBSTACLE_COUNT; obstacle++) {
        gpuset gpus = verdict->blocked[obstacle];
        if (!gpus)
            continue;
        bool reserved = obstacle == NO_OBSTACLE && verdict->kind == VERDICT_RESERVE;
        text_append(text, size, "%sGPU%s %s %s", joint, plural(gpuset_count(gpus)),
                    gpuset_text(&world->machine, gpus).text,
                    reserved ? "kept for it" : obstacle_words[obstacle]);
        joint = "; ";
    }
    if (!*joint)
        text_append(text, size, "none of its GPUs is working");
}

const char *explain_cause(enum park_cause cause)
{
    switch (cause) {
    case CAUSE_IDLE:
        return "it was idle, and a request waited for its GPU";
    case CAUSE_PREEMPTIBLE:
        return "it is preemptible, and a request needs its GPU";
    case CAUSE_GROWTH:
        return "its GPU has too little memory for it and another --vram auto job";
    case CAUSE_FAIR:
        return "a user who holds fewer GPUs needs this one";
    default:
        return "its owner or root has asked for that";
    }
}
