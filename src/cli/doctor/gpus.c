#include "cli/doctor/gpus.h"

#include "driver/cuda.h"
#include "driver/probe.h"
#include "lease/pool.h"

#define FALLBACK_TIMEOUT_NS (15 * SECOND) /* when the settings cannot be read */
#define CUDA_REMEDY \
    "see that libcuda.so.1 is of the driver's version, and that /dev/nvidia-uvm can be opened"

void check_settings(struct doctor *doctor)
{
    struct gpulease_error error;
    struct stat status;
    const char *path = settings_path(), *named = getenv("GPULEASE_CONFIG");
    doctor->node.settings =
        (struct settings){.driver_timeout_ns = FALLBACK_TIMEOUT_NS, .unexplained_bytes = NEVER};
    if (settings_load(&doctor->node.settings, &error) < 0)
        doctor_finds(doctor, LEVEL_PROBLEM, "%s", error.message);
    else if (stat(path, &status) < 0)
        doctor_finds(doctor, named && *named ? LEVEL_NOTE : LEVEL_OK,
                     "there is no %s, so the defaults apply", path);
    else if (S_ISREG(status.st_mode) && (status.st_mode & (S_IROTH | S_IWOTH)) != S_IROTH)
        doctor_finds(doctor, LEVEL_PROBLEM, "%s %s; run `chmod 644 %s`", path,
                     status.st_mode & S_IWOTH ? "can be changed by anyone"
                                              : "cannot be read by other users",
                     path);
    else
        doctor_finds(doctor, LEVEL_OK, "%s", path);
}

static void check_gpu(struct doctor *doctor, const struct gpu *gpu)
{
    struct word number = gpu_number(gpu);
    if (gpu->fault)
        doctor_finds(doctor, LEVEL_PROBLEM, "GPU %s %s and is not given out; %s", number.text,
                     gpu_fault_text(gpu), gpu_fault_remedy(gpu));
    else if (gpu->error)
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "GPU %s gives error %d and is not given out; look for Xid errors in dmesg, "
                     "then reset it or reboot",
                     number.text, gpu->error);
    else if (gpu->mode == MODE_PROHIBITED)
        doctor_finds(doctor, LEVEL_NOTE,
                     "GPU %s is in prohibited mode and is not given out; root can change that "
                     "with `nvidia-smi -i %d -c DEFAULT`",
                     number.text, gpu->index);
    else if (gpu->mode == MODE_EXCLUSIVE)
        doctor_finds(doctor, LEVEL_NOTE, "GPU %s is in exclusive-process mode and is never shared",
                     number.text);
}

void check_driver(struct doctor *doctor)
{
    struct gpulease_error error;
    struct machine *machine = &doctor->machine;
    if (probe_read(NULL,
                   (struct reading_options){.timeout_ns = doctor->node.settings.driver_timeout_ns},
                   &doctor->node.reading, &error)) {
        doctor_finds(doctor, LEVEL_PROBLEM, "%s", error.message);
        return;
    }
    *machine = reading_machine(doctor->node.reading);
    const char *version = doctor->node.reading->driver_version;
    if (machine->count)
        doctor_finds(doctor, LEVEL_OK, "version %s, with %d GPU%s", *version ? version : "unknown",
                     machine->count, plural(machine->count));
    else
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "the driver shows no GPU; give this container or Slurm job some (--gpus, "
                     "--gres), or see `nvidia-smi -L`");
    for (int g = 0; g < machine->count; g++)
        check_gpu(doctor, &machine->gpus[g]);

    gpuset excluded;
    const char *list = doctor->node.settings.exclude_gpus;
    if (*list && machine_select(machine, "exclude_gpus", list, false, &excluded, &error) < 0)
        doctor_finds(doctor, LEVEL_NOTE, "%s: %s", settings_path(), error.message);
}

/* The working GPUs that CUDA should show. Of MIG instances it shows one at most. */
static gpuset whole_gpus(const struct machine *machine)
{
    gpuset gpus = 0;
    for_each_gpu(g, machine_working(machine)) {
        if (machine->gpus[g].mig_index != UNKNOWN)
            return 0;
        gpus |= gpuset_of(g);
    }
    return gpus;
}

static void compare_numbers(struct doctor *doctor, const struct order *cuda)
{
    const struct machine *machine = &doctor->machine;
    gpuset other_ordinal = 0, other_minor = 0;
    for_each_gpu(g, order_set(cuda)) {
        const struct gpu *gpu = &machine->gpus[g];
        other_ordinal |= order_find(cuda, g) != gpu->index ? gpuset_of(g) : 0;
        other_minor |= gpu->minor != UNKNOWN && gpu->minor != gpu->index ? gpuset_of(g) : 0;
    }
    if (other_ordinal)
        doctor_finds(doctor, LEVEL_NOTE,
                     "CUDA's ordinal is not nvidia-smi's index for GPU %s; gpulease allows for "
                     "that, and `gpulease devices` shows both",
                     gpuset_text(machine, other_ordinal).text);
    if (other_minor)
        doctor_finds(doctor, LEVEL_NOTE,
                     "the N of /dev/nvidiaN is not nvidia-smi's index for GPU %s; gpulease allows "
                     "for that, and `gpulease devices` shows both",
                     gpuset_text(machine, other_minor).text);
    if (!other_ordinal && !other_minor)
        doctor_finds(doctor, LEVEL_OK, "nvidia-smi, CUDA and /dev number the GPUs alike");
}

/* Asks CUDA itself, even where gpulease would go by the PCI order without asking. */
void check_numbering(struct doctor *doctor)
{
    const struct machine *machine = &doctor->machine;
    struct gpulease_error error;
    struct order cuda, pci = order_by_pci(machine);
    if (!machine_working(machine))
        return;
    if (cuda_ask_order(machine, NULL, doctor->node.settings.driver_timeout_ns, &cuda, &error) < 0) {
        doctor_finds(doctor, LEVEL_PROBLEM, "%s; " CUDA_REMEDY, error.message);
        return;
    }
    gpuset unseen = whole_gpus(machine) & ~order_set(&cuda);
    if (unseen)
        doctor_finds(doctor, LEVEL_PROBLEM, "NVML shows GPU %s but CUDA does not; " CUDA_REMEDY,
                     gpuset_text(machine, unseen).text);
    else if (order_is_pci(machine, getenv("CUDA_DEVICE_ORDER")) &&
             (cuda.count != pci.count || memcmp(cuda.gpus, pci.gpus, (size_t)pci.count) != 0))
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "CUDA does not number the GPUs in PCI order, as gpulease expects here; export "
                     "CUDA_DEVICE_ORDER=PCI_BUS_ID, and if this remains, use --uuid");
    else
        compare_numbers(doctor, &cuda);
}

static void check_pool(struct doctor *doctor)
{
    const struct machine *machine = &doctor->machine;
    struct gpulease_request request;
    struct gpulease_error error;
    struct view view;
    gpuset pool;
    request_init(&request);
    if (pool_find(&request, &doctor->node, false, &view, &pool, &error) < 0)
        doctor_finds(doctor, LEVEL_PROBLEM, "%s", error.message);
    else if (view.flaw[0])
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "CUDA_VISIBLE_DEVICES='%.100s' allows only GPU %s: %s; correct it or unset it",
                     view.value, gpuset_text(machine, pool).text, view.flaw);
    else if (view.value)
        doctor_finds(doctor, LEVEL_NOTE, "CUDA_VISIBLE_DEVICES='%.100s' keeps requests to GPU %s",
                     view.value, gpuset_text(machine, pool).text);
    else
        doctor_finds(doctor, LEVEL_OK, "requests may have GPU %s", gpuset_text(machine, pool).text);
}

void check_environment(struct doctor *doctor)
{
    const char *order = getenv("CUDA_DEVICE_ORDER"), *lease = getenv("GPULEASE_ID");
    if (doctor->machine.count)
        check_pool(doctor);
    if (order && *order && !text_lists("PCI_BUS_ID,FASTEST_FIRST", order))
        doctor_finds(doctor, LEVEL_PROBLEM,
                     "CUDA does not know CUDA_DEVICE_ORDER='%.64s'; set it to PCI_BUS_ID, in "
                     "capitals, or unset it",
                     order);
    if (id_parse(lease))
        doctor_finds(doctor, LEVEL_NOTE,
                     "GPULEASE_ID is set: while lease %s lasts, requests made here nest in it",
                     lease);
}
