#include "policy/freshness.h"
#include "unit.h"

TEST(a_reading_is_reused_briefly_and_never_for_polling)
{
    static const struct {
        int64_t age_ns;
        enum trigger trigger;
        bool polls;
        enum freshness expected;
    } rows[] = {
        {0, TRIGGER_WAKEUP, true, READING_REUSED},
        {REUSE_NS - 1, TRIGGER_TIMER, false, READING_REUSED},
        {REUSE_NS, TRIGGER_WAKEUP, false, READING_STALE},
        {0, TRIGGER_TIMER, true, READING_STALE},
    };
    for (int i = 0; i < LENGTH(rows); i++)
        assert_int_equal(freshness_of(rows[i].age_ns, rows[i].trigger, rows[i].polls),
                         rows[i].expected);
}

struct row {
    const char *name;
    struct evidence evidence;
    enum reading_need expected;
    struct waiter waiter;
    gpuset other_starts_on;
};

static void check(const struct row *rows, int count)
{
    for (const struct row *row = rows; row < rows + count; row++) {
        struct waiter self = row->waiter,
                      other = {.verdict = {VERDICT_START, row->other_starts_on}};
        struct world world = {.waiters = (struct waiter *[]){&other, &self}, .waiter_count = 2};
        self.pool = 0x3;
        if (freshness_need(&world, &self, &row->evidence) != row->expected)
            fail_msg("%s", row->name);
    }
}

#define STARTS(is_share, open)                                                                 \
    {                                                                                          \
        .terms.share = (is_share), .verdict = { VERDICT_START, 0x1, {[NO_OBSTACLE] = (open)} } \
    }
#define WAITS(obstacle, is_first)                                                  \
    {                                                                              \
        .verdict = { VERDICT_WAIT, .blocked[obstacle] = 0x3, .polls = (is_first) } \
    }

TEST(a_start_needs_a_reading_from_after_the_last_end)
{
    const struct row rows[] = {
        {"new", {TRIGGER_REQUEST, READING_NEW}, NEEDS_NOTHING, STARTS(false, 0x3)},
        {"reused", {TRIGGER_REQUEST, READING_REUSED}, NEEDS_NOTHING, STARTS(false, 0x3)},
        {"stale", {TRIGGER_WAKEUP, READING_STALE}, NEEDS_READING, STARTS(false, 0x3)},
        {"a lease ended since",
         {TRIGGER_WAKEUP, READING_NEW, .dirty = 0x1},
         NEEDS_READING,
         STARTS(false, 0x3)},
        {"that was elsewhere",
         {TRIGGER_WAKEUP, READING_REUSED, .dirty = 0x2},
         NEEDS_NOTHING,
         STARTS(false, 0x3)},
        {"unswept, reused",
         {TRIGGER_REQUEST, READING_REUSED, .unswept = 0x1},
         NEEDS_READING,
         STARTS(false, 0x3)},
        {"unswept, new",
         {TRIGGER_REQUEST, READING_NEW, .unswept = 0x1},
         NEEDS_NOTHING,
         STARTS(false, 0x3)},
        {"a share with a choice",
         {TRIGGER_REQUEST, READING_NEW},
         NEEDS_UTILIZATION,
         STARTS(true, 0x3)},
        {"and utilisation", {TRIGGER_REQUEST, READING_NEW, true}, NEEDS_NOTHING, STARTS(true, 0x3)},
        {"which is stale",
         {TRIGGER_TIMER, READING_STALE, true},
         NEEDS_UTILIZATION,
         STARTS(true, 0x3)},
        {"a share with no choice",
         {TRIGGER_REQUEST, READING_NEW},
         NEEDS_NOTHING,
         STARTS(true, 0x1)},
    };
    check(rows, LENGTH(rows));
}

TEST(a_waiter_reads_only_if_that_could_let_it_start)
{
    const struct row rows[] = {
        {"all leased", {TRIGGER_TIMER, READING_STALE}, NEEDS_NOTHING, WAITS(OBSTACLE_LEASED, true)},
        {"the front stays attached",
         {TRIGGER_TIMER, READING_STALE, .since_read_ns = 2 * SECOND},
         NEEDS_READING,
         WAITS(OBSTACLE_LEASED, true)},
        {"the rest do not",
         {TRIGGER_TIMER, READING_STALE, .since_read_ns = HOUR},
         NEEDS_NOTHING,
         WAITS(OBSTACLE_LEASED, false)},
        {"some seem free",
         {TRIGGER_TIMER, READING_STALE},
         NEEDS_READING,
         WAITS(NO_OBSTACLE, false)},
        {"another seems to start",
         {TRIGGER_TIMER, READING_STALE},
         NEEDS_READING,
         WAITS(OBSTACLE_LEASED, false),
         0x1},
        {"outside its pool",
         {TRIGGER_TIMER, READING_STALE},
         NEEDS_NOTHING,
         WAITS(OBSTACLE_LEASED, false),
         0x4},
        {"queueing behind an outsider",
         {TRIGGER_REQUEST, READING_REUSED},
         NEEDS_NOTHING,
         WAITS(OBSTACLE_OUTSIDER, false)},
        {"giving up on one",
         {TRIGGER_REQUEST, READING_REUSED, .is_last_try = true},
         NEEDS_READING,
         WAITS(OBSTACLE_OUTSIDER, false)},
        {"woken, and short of memory",
         {TRIGGER_WAKEUP, READING_REUSED},
         NEEDS_READING,
         WAITS(OBSTACLE_MEMORY, false)},
        {"a process was dying",
         {TRIGGER_REQUEST, READING_REUSED},
         NEEDS_READING,
         WAITS(OBSTACLE_ENDING, false)},
        {"and still is",
         {TRIGGER_WAKEUP, READING_NEW, .is_last_try = true},
         NEEDS_NOTHING,
         WAITS(OBSTACLE_ENDING, false)},
    };
    check(rows, LENGTH(rows));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reading_is_reused_briefly_and_never_for_polling),
        cmocka_unit_test(a_start_needs_a_reading_from_after_the_last_end),
        cmocka_unit_test(a_waiter_reads_only_if_that_could_let_it_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
