#include "lease/resumer.h"

#include "driver/probe.h"
#include "lease/control.h"
#include "lease/internal.h"
#include "state/lease_mark.h"

/* Otherwise the job, being at the front of the queue, would take back what it has just left. */
static bool is_left_to_waiter(const struct parking *parking, const struct folder *folder)
{
    if (!parking->waiter || now_ns() - parking->changed_ns > VACATED_NS)
        return false;
    auto_control struct control waiter = control_open(folder, parking->waiter);
    return waiter.recipient == RECIPIENT_WAITER && !control_has(waiter.file.mode, CONTROL_PARK) &&
           !control_has(waiter.file.mode, CONTROL_CANCEL);
}

/* Once the record has ended, as when the process that called use() dies and its children go on, the
 * owner has no way left to say `resume`. */
bool resumer_is_due(const struct usage_table *table)
{
    struct stat status;
    return table->head->parking.is_wanted && fstat(table->fd, &status) == 0 &&
           (!control_has(status.st_mode, CONTROL_PARK) || record_has_ended(table->fd)) &&
           !control_has(status.st_mode, CONTROL_CANCEL);
}

static int ask(struct resumer *resumer, const struct usage_head *usage, const struct record *record)
{
    struct gpulease_request request;
    request_init(&request);
    request.terms = record->head.terms;
    request.terms.least = request.terms.most = 1;
    /* A share that was promised nothing must still find room for what it has. */
    if (request.terms.share && !terms_have_promise(&request.terms))
        request.terms.vram_bytes = usage->parking.bytes;
    usage_apply_growth(usage, &request.terms);
    request.preemptible = record->head.flags & RECORD_PREEMPTIBLE;
    request.resumes = record->head.id;
    text_copy(request.on, sizeof request.on, record->gpus[0].uuid);
    text_copy(request.label, sizeof request.label, record->head.label);
    return lease_ask(&request, (struct lease_options){FOR_ANOTHER, .is_accepted = true},
                     &resumer->lease, NULL);
}

/* Through the resumer's own descriptors, so that the mark cannot outlive it. */
static void mark_parked(const struct resumer *resumer, bool is_parked)
{
    const struct lease *lease = resumer->lease;
    lease_mark_set(&lease->node.folder, lease->request.resumes, MARK_PARKED, is_parked);
}

void resumer_step(struct resumer *resumer, struct usage_table *table, const struct folder *folder,
                  const struct record *record)
{
    struct parking *parking = &table->head->parking;
    uint32_t phase = parking->phase;
    if (parking_state_of(phase) != JOB_IS_PARKED || !resumer_is_due(table)) {
        resumer_stop(resumer);
        return;
    }
    if (!resumer->lease && (now_ns() < resumer->retry_ns || is_left_to_waiter(parking, folder)))
        return;
    int result =
        resumer->lease ? lease_poll(resumer->lease, NULL) : ask(resumer, table->head, record);
    if (result < 0)
        resumer->retry_ns = now_ns() + SECOND;
    if (lease_state(resumer->lease) == LEASE_HELD) {
        mark_parked(resumer, false);
        parking_change(parking, phase, JOB_IS_RESUMING);
    }
    if (lease_state(resumer->lease) != LEASE_WAITING)
        resumer_stop(resumer);
    else if (record_has_ended(table->fd))
        mark_parked(resumer, true);
}

void resumer_stop(struct resumer *resumer)
{
    if (!resumer->lease)
        return;
    mark_parked(resumer, false);
    lease_end(resumer->lease, NULL);
    resumer->lease = NULL;
    probe_stop();
}
