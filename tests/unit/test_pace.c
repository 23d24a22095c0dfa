#include "batch/pace.c" // NOLINT(bugprone-suspicious-include): it is part of the command alone

#include "unit.h"

/* The mean limit over many tasks, on a GPU that `knee` of them fill. */
static double settle(int most, int knee)
{
    struct pace pace = {most, most, .rest = 2};
    int64_t now = SECOND, sum = 0;
    for (int task = 0; task < 4000; task++) {
        int64_t length_ns = SECOND * MAX(pace.limit, knee) / knee;
        pace_note_finish(&pace, now, now + length_ns);
        now += length_ns;
        sum += task < 2000 ? 0 : pace.limit;
        assert_in_range(pace.limit, 1, most);
    }
    return (double)sum / 2000;
}

TEST(it_settles_where_more_tasks_stop_raising_the_rate)
{
    assert_true(settle(16, 1) < 1.5);
    assert_true(settle(16, 6) > 5.5 && settle(16, 6) < 8);
    assert_true(settle(16, 64) > 15);
    assert_true(settle(1, 4) < 1.01);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_settles_where_more_tasks_stop_raising_the_rate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
