/* Turns, and keeping. */
#include "scene.h"

/* Fills the GPUs with Bob's jobs, which end at evenly spaced times, and queues many more. */
static void stream(int running, const char *options, int64_t length_ns)
{
    for (int i = 1; i <= running; i++)
        site_ask(site, BOB, options, length_ns * i / running);
    ask_many(1000, BOB, options, length_ns);
}

static gpuset kept_by(const struct job *job)
{
    site_decide(site, NULL, true);
    return job->waiter.verdict.kind == VERDICT_RESERVE ? job->waiter.verdict.gpus : 0;
}

TEST(ones_own_queue_goes_by_priority_and_then_arrival)
{
    site = site_reset(1);
    struct job *jobs[4] = {ask(ALICE, "")};
    jobs[2] = ask(ALICE, "");
    jobs[3] = ask(ALICE, "");
    jobs[1] = ask(ALICE, "priority=1");
    for (int i = 1; i < 4; i++) {
        end(jobs[i - 1]);
        assert_true(jobs[i]->gpus);
    }
}

TEST(whoever_holds_fewest_goes_first_whatever_the_priority)
{
    site = site_reset(2);
    ask(ALICE, "");
    struct job *ending = ask(BOB, ""), *alices = ask(ALICE, "priority=9"), *bobs = ask(BOB, "");
    end(ending);
    assert_true(bobs->gpus && !alices->gpus);
}

TEST(among_equals_whoever_was_served_longest_ago_goes_first)
{
    site = site_reset(1);
    end(ask(BOB, ""));
    struct job *ending = ask(ALICE, ""), *alices = ask(ALICE, ""), *bobs = ask(BOB, "");
    end(ending);
    assert_true(bobs->gpus && !alices->gpus);
}

TEST(a_newcomer_does_not_pass_a_waiter_that_has_yet_to_wake)
{
    site = site_reset(1);
    struct job *ending = ask(ALICE, ""), *waiter = ask(BOB, "");
    site_end(site, ending);
    assert_false(ask(CAROL, "")->gpus);
    site_settle(site);
    assert_true(waiter->gpus);
}

TEST(a_silent_waiter_is_passed_and_keeps_its_place)
{
    site = site_reset(1);
    struct job *ending = ask(ALICE, ""), *stopped = ask(ALICE, ""), *next = ask(ALICE, "");
    ask(ALICE, "");
    stopped->waiter.unresponsive = true;
    end(ending);
    assert_true(next->gpus);
    stopped->waiter.unresponsive = false;
    end(next);
    assert_true(stopped->gpus);
}

TEST(a_thousand_jobs_do_not_bury_another_users_one)
{
    site = site_reset(4);
    stream(4, "", 4 * MINUTE);
    assert_starts_within(ask(ALICE, ""), MINUTE);
    site = site_reset(4);
    stream(4, "vram=20G", 4 * MINUTE);
    assert_starts_within(ask(ALICE, "vram=20G"), 2 * MINUTE);
}

TEST(waiters_for_one_gpu_do_not_block_the_others)
{
    site = site_reset(4);
    ask_many(101, BOB, "on=0", NEVER);
    assert_true(ask(BOB, "")->gpus);
    assert_string_equal(reason(site->queue[99]), "behind 99 like it; GPU 0 leased");
}

TEST(a_large_request_runs_as_soon_as_short_jobs_end)
{
    site = site_reset(4);
    stream(4, "", 8 * MINUTE);
    assert_starts_within(ask(ALICE, "gpus=4"), 8 * MINUTE);
}

TEST(a_large_request_among_four_hour_jobs_runs_within_a_day)
{
    site = site_reset(4);
    stream(4, "", 4 * HOUR);
    assert_starts_within(ask(ALICE, "gpus=4"), DAY);
}

TEST(a_whole_request_runs_among_a_stream_of_shares)
{
    site = site_reset(2);
    stream(8, "vram=6G", 8 * MINUTE);
    assert_starts_within(ask(ALICE, ""), 10 * MINUTE);
}

TEST(a_model_served_for_weeks_leaves_the_other_gpus_working)
{
    site = site_reset(4);
    struct job *model = ask(CAROL, "");
    stream(3, "", 9 * HOUR);
    struct job *large = ask(ALICE, "gpus=4");
    site_run(site, 4 * HOUR);
    for (int hour = 0; hour < 21 * 24; hour++) {
        assert_int_equal(site->world.holder_count, 4);
        site_run(site, HOUR);
    }
    assert_non_null(strstr(reason(large), "lets others pass"));
    end(model);
    assert_starts_within(large, 4 * DAY);
}

TEST(others_may_use_what_is_not_kept)
{
    site = site_reset(4);
    ask(BOB, "on=0");
    struct job *pair = ask(ALICE, "gpus=2 on=0,1");
    assert_string_equal(reason(pair), "needs 2; GPU 1 kept for it; GPU 0 leased");
    assert_int_equal(ask(CAROL, "gpus=1-4")->gpus, 0xc);
    assert_string_equal(reason(ask(CAROL, "share on=1")), "GPU 1 kept for an earlier request");
}

TEST(a_keeper_stays_first)
{
    site = site_reset(3);
    ask(ALICE, "");
    struct job *ending = ask(BOB, ""), *pair = ask(ALICE, "gpus=2");
    assert_false(ask(CAROL, "")->gpus);
    end(ending);
    assert_true(pair->gpus);
}

TEST(a_round_does_not_begin_at_the_cost_of_a_waiter_that_has_yet_to_wake)
{
    site = site_reset(2);
    ask(BOB, "vram=20G on=0");
    struct job *ending = ask(BOB, ""), *waiter = ask(ALICE, "on=1");
    site_end(site, ending);
    ask(BOB, "vram=20G");
    site_settle(site);
    assert_true(waiter->gpus);
}

TEST(the_gpu_that_is_closed_to_shares_does_not_wander)
{
    site = site_reset(2);
    ask_many(2, BOB, "share on=0", HOUR);
    ask_many(3, BOB, "share on=1", MINUTE);
    struct job *whole = ask(ALICE, "");
    assert_int_equal(ask(BOB, "share")->gpus, 0x2);
    site_run(site, 2 * MINUTE);
    assert_int_equal(kept_by(whole), 0x1);
}

TEST(each_round_of_keeping_is_twice_as_long)
{
    site = site_reset(2);
    struct job *blocker = ask(BOB, "on=0"), *pair = ask(ALICE, "gpus=2");
    for (int round = 0; round < 6; round++) {
        struct job *passer = ask(BOB, round % 2 ? "on=0" : "on=1");
        site_run(site, (10 * MINUTE << round) - SECOND);
        assert_true(kept_by(pair) && !passer->gpus);
        site_run(site, 2 * SECOND);
        assert_true(!kept_by(pair) && passer->gpus);
        end(blocker);
        blocker = passer;
    }
}

TEST(nothing_is_kept_while_outside_use_is_in_the_way)
{
    site = site_reset(2);
    add_outsider(0, CAROL, GIB);
    assert_false(kept_by(ask(ALICE, "gpus=2")));
    assert_true(ask(BOB, "")->gpus);
}

TEST(a_killed_jobs_lingering_memory_does_not_cost_what_was_kept)
{
    site = site_reset(2);
    struct job *killed = ask(BOB, "on=0"), *pair = ask(ALICE, "gpus=2");
    ask(BOB, "");
    site->world.usage[0].ending = true;
    end(killed);
    site->world.usage[0].ending = false;
    site_settle(site);
    assert_true(pair->gpus);
}

TEST(keep_zero_keeps_nothing)
{
    site = site_reset(2);
    site->world.policy.keep_ns = 0;
    ask(BOB, "");
    assert_false(kept_by(ask(ALICE, "gpus=2")));
}

TEST(only_the_front_of_a_lane_keeps)
{
    site = site_reset(2);
    ask(BOB, "");
    struct job *front = ask(ALICE, "gpus=2"), *second = ask(ALICE, "gpus=2");
    front->waiter.unresponsive = true;
    site_run(site, MINUTE);
    assert_true(kept_by(second));
    front->waiter.unresponsive = false;
    assert_true(kept_by(front) && !kept_by(second));
}

TEST(unread_waiters_have_no_say_in_whose_turn_it_is)
{
    site = site_reset(2);
    struct job *ending = ask(CAROL, "on=1");
    ask(CAROL, "on=0");
    ask(ALICE, "on=0 priority=1");
    struct job *alices = ask(ALICE, "");
    ask(BOB, "");
    ask(ALICE, "on=0 priority=1");
    site_end(site, ending);
    assert_string_equal(reason(alices), "starting");
    site_settle(site);
    assert_true(alices->gpus);
}

TEST(leave_free_does_not_starve_a_large_request)
{
    static const struct {
        const char *stream, *request;
        int running;
    } rows[] = {{"", "gpus=3", 3}, {"vram=12G", "gpus=3", 6}, {"vram=12G on=0-2", "on=3", 6}};
    for_each_row(row, rows) {
        site = site_reset(4);
        site->world.policy.leave_free = 1;
        stream(row->running, row->stream, 6 * MINUTE);
        assert_starts_within(ask(ALICE, row->request), 10 * MINUTE);
    }
}

TEST(a_request_that_leave_free_and_an_endless_lease_rule_out_keeps_only_once)
{
    site = site_reset(4);
    site->world.policy.leave_free = 1;
    ask(CAROL, "");
    struct job *large = ask(ALICE, "gpus=3");
    site_run(site, 11 * MINUTE);
    assert_false(kept_by(large));
}

TEST(a_users_small_jobs_do_not_starve_their_large_one_at_the_limit)
{
    site = site_reset(8);
    site->world.policy.most_per_user = 4;
    stream(4, "", HOUR);
    struct job *large = ask(BOB, "gpus=4 priority=1");
    site_run(site, 30 * MINUTE);
    assert_int_equal(gpuset_count(ask(ALICE, "gpus=4")->gpus), 4);
    assert_starts_within(large, 3 * HOUR);
}

TEST(a_users_endless_lease_does_not_stop_their_queue_at_the_limit)
{
    site = site_reset(8);
    site->world.policy.most_per_user = 4;
    ask(BOB, "");
    ask(BOB, "gpus=4");
    assert_true(ask(BOB, "")->gpus);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ones_own_queue_goes_by_priority_and_then_arrival),
        cmocka_unit_test(whoever_holds_fewest_goes_first_whatever_the_priority),
        cmocka_unit_test(among_equals_whoever_was_served_longest_ago_goes_first),
        cmocka_unit_test(a_newcomer_does_not_pass_a_waiter_that_has_yet_to_wake),
        cmocka_unit_test(a_silent_waiter_is_passed_and_keeps_its_place),
        cmocka_unit_test(a_thousand_jobs_do_not_bury_another_users_one),
        cmocka_unit_test(waiters_for_one_gpu_do_not_block_the_others),
        cmocka_unit_test(a_large_request_runs_as_soon_as_short_jobs_end),
        cmocka_unit_test(a_large_request_among_four_hour_jobs_runs_within_a_day),
        cmocka_unit_test(a_whole_request_runs_among_a_stream_of_shares),
        cmocka_unit_test(a_model_served_for_weeks_leaves_the_other_gpus_working),
        cmocka_unit_test(others_may_use_what_is_not_kept),
        cmocka_unit_test(a_keeper_stays_first),
        cmocka_unit_test(a_round_does_not_begin_at_the_cost_of_a_waiter_that_has_yet_to_wake),
        cmocka_unit_test(the_gpu_that_is_closed_to_shares_does_not_wander),
        cmocka_unit_test(each_round_of_keeping_is_twice_as_long),
        cmocka_unit_test(nothing_is_kept_while_outside_use_is_in_the_way),
        cmocka_unit_test(a_killed_jobs_lingering_memory_does_not_cost_what_was_kept),
        cmocka_unit_test(keep_zero_keeps_nothing),
        cmocka_unit_test(only_the_front_of_a_lane_keeps),
        cmocka_unit_test(unread_waiters_have_no_say_in_whose_turn_it_is),
        cmocka_unit_test(leave_free_does_not_starve_a_large_request),
        cmocka_unit_test(a_request_that_leave_free_and_an_endless_lease_rule_out_keeps_only_once),
        cmocka_unit_test(a_users_small_jobs_do_not_starve_their_large_one_at_the_limit),
        cmocka_unit_test(a_users_endless_lease_does_not_stop_their_queue_at_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
