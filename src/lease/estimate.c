#include "lease/estimate.h"

#include "lease/hook_setup.h"
#include "lease/internal.h"
#include "state/history_reader.h"

#define TAIL_BYTES 65536
#define RECENT_JOBS 8
/* Like jobs then ask for the very same, and the queue can pass over them together. */
#define STEP_BYTES (256 * MIB)
struct recent {
    const char *label;
    int count;
    int64_t peak_bytes[RECENT_JOBS];
};

static void note_job(const struct history_line *line, void *context)
{
    struct recent *recent = context;
    if (line->uid == geteuid() && line->peak_bytes > 0 && !history_line_failed(line) &&
        strcmp(line->label, recent->label) == 0)
        recent->peak_bytes[recent->count++ % RECENT_JOBS] = line->peak_bytes;
}

static int compare_bytes(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

/* The median, since one large job must not make a whole sweep run alone. 0 if there is no such job.
 */
static int64_t find_usual_bytes(const struct folder *folder, const char *label)
{
    struct recent recent = {label};
    history_read_own_tail(&(struct history_reader){note_job, &recent}, folder, TAIL_BYTES);
    size_t count = (size_t)MIN(recent.count, RECENT_JOBS);
    qsort(recent.peak_bytes, count, sizeof *recent.peak_bytes, compare_bytes);
    return roundup(recent.peak_bytes[count / 2] + recent.peak_bytes[count / 2] / 16, STEP_BYTES);
}

/* NULL if it can. */
static const char *why_it_cannot_count(const struct lease *lease, int64_t largest_bytes)
{
    long branch = strtol(lease->node.reading->driver_version, NULL, 10);
    if (lease->options.purpose == FOR_ORDINALS || lease->request.no_hook || !*hook_path())
        return "this lease has no hook";
    if (branch < OLDEST_KNOWN_DRIVER || branch > NEWEST_KNOWN_DRIVER ||
        access("/dev/dxg", F_OK) == 0)
        return "the hook does not know this driver";
    return largest_bytes > 0 ? NULL : "the driver does not report GPU memory";
}

void estimate_settle(struct lease *lease, gpuset pool)
{
    struct gpulease_request *request = &lease->request;
    struct terms *terms = &request->terms;
    int64_t largest_bytes = 0;
    for_each_gpu(g, pool)
        largest_bytes = MAX(largest_bytes, lease->node.reading->gpus[g].usable_bytes);
    const char *obstacle = why_it_cannot_count(lease, largest_bytes);
    if (obstacle) {
        snprintf(lease->warning, sizeof lease->warning, "--vram auto takes a whole GPU, since %s",
                 obstacle);
        *terms = (struct terms){terms->least, terms->most, .priority = terms->priority};
        request->grows = false;
    } else {
        /* Within another lease, more than the usual start might never fit. */
        int64_t usual_bytes = request->is_sized || lease->record.head.parent
                                  ? 0
                                  : find_usual_bytes(&lease->node.folder, lease->record.head.label);
        /* Nearly all of a GPU might never be free, as beside a desktop. The rest is left to growth.
         */
        terms->vram_bytes =
            MIN(usual_bytes ? usual_bytes : terms->vram_bytes, largest_bytes / 4 * 3);
        request->is_sized = true;
        lease->record.head.flags |= RECORD_GROWS;
    }
    lease->record.head.terms = *terms;
}
