#include "lease/grant.h"

#include "base/units.h"
#include "lease/hook_setup.h"
#include "lease/port.h"
#include "policy/visible.h"

#include <inttypes.h>

/* Lists the framework variables that gpulease has set, so that a nested lease can tell them from
 * the user's own. */
#define DEFAULTS "GPULEASE_DEFAULTS"

/* Integers wherever they cannot mislead, since UUIDs crash DeepSpeed and many versions of vLLM.
 * MPS, MIG and a lost GPU all shift CUDA's numbers, but the hook gives CUDA UUIDs in any case. */
static void put_visible(const struct grant *grant, gpuset gpus, const char *uuids,
                        struct variables *variables)
{
    struct order order = order_by_pci(&grant->machine);
    bool may_shift = *grant->mps_folder.text || getenv("CUDA_MPS_PIPE_DIRECTORY") ||
                     !order_is_pci(&grant->machine, "PCI_BUS_ID");
    bool by_uuid = grant->wants_uuids || (may_shift && !grant->has_hook);
    char numbers[3 * MAX_GPUS + 1] = "";
    for_each_gpu(g, gpus) {
        by_uuid |= grant->machine.gpus[g].mig_index != UNKNOWN;
        text_append(numbers, sizeof numbers, "%s%d", *numbers ? "," : "",
                    may_shift ? grant->machine.gpus[g].index : order_find(&order, g));
    }
    struct hook_note note = {grant->folder, grant->terms.share, {uuids, by_uuid ? uuids : numbers}};
    variables_set(variables, "CUDA_VISIBLE_DEVICES", note.gpus.numbers);
    variables_set(variables, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    hook_note_put(grant->has_hook ? &note : NULL, variables);
    (grant->has_hook ? hook_arm : hook_disarm)(variables);
}

static bool is_users(const char *name)
{
    return getenv(name) && !text_lists(getenv(DEFAULTS), name);
}

/* Stops the frameworks that take a whole card by default from doing so. PyTorch needs no telling,
 * and its own cap crashes versions before 2.10. */
static void put_framework_defaults(bool is_share, bool is_nested, int64_t promise_bytes,
                                   const char *fraction, struct variables *variables)
{
    struct word bytes = word_of("%" PRId64, promise_bytes);
    const struct {
        const char *name, *value;
    } defaults[] = {
        {"XLA_PYTHON_CLIENT_PREALLOCATE", is_share ? "false" : NULL},
        {"TF_FORCE_GPU_ALLOW_GROWTH", is_share ? "true" : NULL},
        /* JAX refuses to start if both spellings are set. */
        {"XLA_PYTHON_CLIENT_MEM_FRACTION",
         promise_bytes && !getenv("XLA_CLIENT_MEM_FRACTION") ? fraction : NULL},
        {"CUPY_GPU_MEMORY_LIMIT", promise_bytes ? bytes.text : NULL},
    };
    char names[160] = "";
    for (int i = 0; i < LENGTH(defaults); i++) {
        if (is_users(defaults[i].name) || !(defaults[i].value || getenv(defaults[i].name)))
            continue;
        /* What an enclosing lease has set still holds; what `auto` has set does not. */
        if (!defaults[i].value && !is_nested) {
            variables_put(variables, "%s", defaults[i].name);
            continue;
        }
        if (defaults[i].value)
            variables_put(variables, "%s=%s", defaults[i].name, defaults[i].value);
        text_append(names, sizeof names, "%s%s", *names ? "," : "", defaults[i].name);
    }
    variables_put(variables, DEFAULTS "=%s", names);
}

static void put_mps(const struct grant *grant, gpuset gpus, struct variables *variables)
{
    char limits[MAX_GPUS * (UUID_SIZE + 16)] = "";
    for_each_gpu(g, gpus) {
        const struct gpu *gpu = &grant->machine.gpus[g];
        text_append(limits, sizeof limits, "%s%s=%" PRId64 "M", *limits ? "," : "", gpu->uuid,
                    terms_promise(&grant->terms, gpu) / MIB);
    }
    variables_put(variables, "CUDA_MPS_PIPE_DIRECTORY=%s", grant->mps_folder.text);
    if (terms_have_promise(&grant->terms) && !grant->grows)
        variables_put(variables, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=%s", limits);
}

void memory_variables(const struct terms *terms, bool grows, bool is_nested,
                      const struct machine *machine, gpuset gpus, struct variables *variables)
{
    /* One figure stands for all the GPUs, so it is the smallest. */
    int64_t promise_bytes = gpus && !grows ? INT64_MAX : 0, parts = 10000;
    for_each_gpu(g, gpus) {
        const struct gpu *gpu = &machine->gpus[g];
        int64_t bytes = terms_promise(terms, gpu);
        promise_bytes = MIN(promise_bytes, bytes);
        parts = MIN(parts, MAX(bytes / MAX(gpu->total_bytes / 10000, 1), 1));
    }
    struct word fraction = word_of("%d.%04d", (int)(parts / 10000), (int)(parts % 10000));
    if (promise_bytes) {
        variables_put(variables, "GPULEASE_VRAM=%" PRId64, promise_bytes);
        variables_put(variables, "GPULEASE_VRAM_FRACTION=%s", fraction.text);
    } else if (!is_nested) {
        variables_put(variables, "GPULEASE_VRAM");
        variables_put(variables, "GPULEASE_VRAM_FRACTION");
    }
    if (terms->share || getenv(DEFAULTS))
        put_framework_defaults(terms->share, is_nested, promise_bytes, fraction.text, variables);
}

void grant_variables(const struct grant *grant, gpuset gpus, struct variables *variables)
{
    char uuids[UUID_LIST_SIZE];
    machine_uuids(&grant->machine, gpus, uuids);
    put_visible(grant, gpus, uuids, variables);
    variables_put(variables, "GPULEASE_ID=%s", id_text(grant->id).text);
    variables_put(variables, "GPULEASE_UUIDS=%s", uuids);
    variables_set(variables, PORT_VARIABLE, grant->port ? word_of("%d", grant->port).text : NULL);
    memory_variables(&grant->terms, grant->grows, grant->parent, &grant->machine, gpus, variables);
    if (*grant->mps_folder.text)
        put_mps(grant, gpus, variables);
}
