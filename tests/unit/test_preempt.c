/* Who is parked for whom. */
#include "model/yield.h"

#include "scene.h"

static struct job *hold(uid_t uid, const char *options, int gib)
{
    site->job_bytes = gib * GIB;
    struct job *job = ask(uid, options);
    assert_true(job->gpus);
    return job;
}

/* Asks, and leaves time for any parking. */
static struct job *ask_and_wait(uid_t uid, const char *options)
{
    struct job *job = ask(uid, options);
    site_run(site, 10 * SECOND);
    return job;
}

static int count_yields(void)
{
    int count = 0;
    for (int i = 0; i < site->next_job; i++)
        count += site->jobs[i].yield_count;
    return count;
}

static int count_held(uid_t uid)
{
    gpuset gpus = 0;
    for (int i = 0; i < site->world.holder_count; i++)
        gpus |= site->holders[i].uid == uid ? site->holders[i].gpus : 0;
    return gpuset_count(gpus);
}

/* Under `preempt = fair`, Alice has had so many of the GPUs for long enough. */
static void hoard(int gpu_count, int held)
{
    site = site_reset(gpu_count);
    site->world.policy.preempts_fairly = true;
    ask_many(held, ALICE, "", NEVER);
    site_run(site, 10 * MINUTE);
}

TEST(a_free_gpu_comes_first_and_then_the_smallest_victim)
{
    site = site_reset(4);
    hold(ALICE, "preemptible", 9);
    struct job *smallest = hold(ALICE, "preemptible", 2);
    hold(ALICE, "preemptible", 5);
    assert_true(ask_and_wait(BOB, "")->gpus && !count_yields());
    assert_int_equal(ask_and_wait(BOB, "")->gpus, smallest->gpus);
    assert_int_equal(count_yields(), 1);
}

TEST(one_large_victim_is_better_than_two_small_ones)
{
    site = site_reset(2);
    hold(ALICE, "preemptible vram=2G on=0", 1);
    hold(ALICE, "preemptible vram=2G on=0", 1);
    struct job *large = hold(ALICE, "preemptible", 20);
    assert_int_equal(ask_and_wait(BOB, "")->gpus, large->gpus);
    assert_int_equal(count_yields(), 1);
}

TEST(only_the_shares_that_are_in_the_way_leave)
{
    site = site_reset(1);
    struct job *small = hold(ALICE, "preemptible vram=2G", 2);
    hold(ALICE, "preemptible vram=10G", 10);
    hold(ALICE, "preemptible vram=10G", 10);
    assert_true(ask_and_wait(BOB, "vram=11G")->gpus);
    assert_true(count_yields() == 1 && !small->yield_count);
}

TEST(a_job_is_ended_only_if_none_can_be_parked)
{
    site = site_reset(2);
    struct job *unparkable = hold(ALICE, "preemptible no-hook", 1);
    struct job *parkable = hold(ALICE, "preemptible", 20);
    assert_int_equal(ask_and_wait(BOB, "")->gpus, parkable->gpus);
    assert_true(ask_and_wait(BOB, "")->gpus && !unparkable->is_live && parkable->is_live);
}

TEST(nobody_leaves_for_a_waiter_that_still_could_not_start)
{
    site = site_reset(4);
    add_outsider(3, CAROL, GIB);
    ask_many(2, ALICE, "preemptible", NEVER);
    ask(CAROL, "");
    struct job *large = ask_and_wait(BOB, "gpus=3");
    assert_true(!large->gpus && !count_yields());
    end(large);
    assert_true(ask_and_wait(BOB, "gpus=2")->gpus && count_yields() == 2);
}

TEST(the_waiter_is_delayed_by_the_parking_alone_and_the_job_comes_back)
{
    site = site_reset(1);
    struct job *parked = hold(ALICE, "preemptible", 20), *later = ask(ALICE, "preemptible");
    struct job *ordinary = ask_and_wait(BOB, "");
    assert_in_range(ordinary->started_ns - ordinary->waiter.arrived_ns, yield_move_ns(20 * GIB),
                    yield_move_ns(20 * GIB) + LOOK_NS + MILLISECOND);
    end(ordinary);
    site_run(site, 10 * SECOND);
    assert_true(parked->state == JOB_WORKS && !later->gpus);
}

TEST(preemptible_jobs_pass_the_limits_and_their_successors_do_not)
{
    site = site_reset(3);
    site->world.policy.leave_free = site->world.policy.most_per_user = 1;
    for (int i = 0; i < 3; i++)
        hold(ALICE, "preemptible", 1);
    assert_true(ask_and_wait(BOB, "")->gpus);
    assert_false(ask_and_wait(BOB, "")->gpus);
    assert_true(ask_and_wait(ALICE, "")->gpus);
    assert_false(ask_and_wait(CAROL, "")->gpus);
    assert_int_equal(count_yields(), 2);
}

TEST(nobody_leaves_for_a_preemptible_waiter_or_for_an_older_version)
{
    site = site_reset(1);
    hold(ALICE, "preemptible", 1);
    ask_and_wait(BOB, "preemptible");
    ask(CAROL, "")->waiter.may_preempt = false;
    site_run(site, HOUR);
    assert_int_equal(count_yields(), 0);
}

TEST(an_idle_job_leaves_once_its_time_is_up_and_before_a_preemptible_one)
{
    site = site_reset(2);
    struct job *idle = hold(ALICE, "idle=15m", 20);
    struct job *early = ask_and_wait(BOB, "gpus=2");
    assert_false(count_yields());
    end(early);
    hold(ALICE, "preemptible", 1);
    site_run(site, 15 * MINUTE);
    assert_false(count_yields());
    assert_int_equal(ask_and_wait(BOB, "")->gpus, idle->gpus);
}

TEST(fairness_evens_out_and_stops_there)
{
    hoard(5, 5);
    ask_many(5, BOB, "", NEVER);
    site_run(site, DAY);
    assert_true(count_held(ALICE) == 3 && count_held(BOB) == 2 && count_yields() == 2);
}

TEST(fairness_leaves_a_job_its_least_run)
{
    hoard(2, 0);
    ask_many(2, ALICE, "", NEVER);
    struct job *bobs = ask(BOB, "");
    site_run(site, HOUR);
    assert_in_range(bobs->started_ns - bobs->waiter.arrived_ns, 10 * MINUTE, 10 * MINUTE + SECOND);
}

TEST(fairness_takes_from_whoever_has_most_and_last_of_all)
{
    hoard(6, 3);
    ask_many(2, BOB, "", NEVER);
    struct job *preemptible = hold(BOB, "preemptible", 20);
    site_run(site, 10 * MINUTE);
    assert_int_equal(ask_and_wait(CAROL, "")->gpus, preemptible->gpus);
    assert_true(ask_and_wait(CAROL, "")->gpus && count_held(ALICE) == 2 && count_held(BOB) == 2);
}

TEST(a_gpu_goes_to_the_waiter_for_which_it_was_vacated_though_another_reserves)
{
    hoard(4, 3);
    struct job *large = ask_and_wait(BOB, "gpus=4");
    assert_int_equal(large->waiter.verdict.kind, VERDICT_RESERVE);
    assert_true(ask_and_wait(CAROL, "")->gpus);
    assert_int_equal(count_yields(), 1);
}

TEST(shares_that_a_reserver_waits_for_are_parked_for_a_user_who_has_nothing)
{
    hoard(2, 0);
    ask_many(2, ALICE, "vram=20G", NEVER);
    site_run(site, 10 * MINUTE);
    assert_int_equal(ask_and_wait(BOB, "gpus=2")->waiter.verdict.kind, VERDICT_RESERVE);
    assert_true(ask_and_wait(CAROL, "")->gpus);
    assert_int_equal(count_yields(), 1);
}

static void refuse_repeats(struct site *where, const struct job *job)
{
    static const struct job *last_successors[MOST_JOBS];
    const struct job **last = &last_successors[job - where->jobs];
    assert_true(!job->yield_count || *last != job->successor);
    *last = job->successor;
}

/* While nothing arrives or ends, parking must come to rest. */
TEST(nobody_is_parked_back_and_forth)
{
    static const char *const requests[] = {
        "", "", "", "preemptible", "vram=6G", "vram=14G", "gpus=2", "on=1", "preemptible vram=9G"};
    int yields = 0;
    for (int scene = 0; scene < 300; scene++) {
        hoard(2 + scene % 7, scene / 7 % (3 + scene % 7));
        site->random = (uint64_t)scene << 32;
        site->on_yield = refuse_repeats;
        for (int i = 0; i < 14; i++) {
            site->job_bytes = site_random(site, 24) * GIB;
            ask(ALICE + (uid_t)site_random(site, 4), requests[site_random(site, LENGTH(requests))]);
        }
        site_run(site, 2 * HOUR);
        int early = count_yields();
        site_run(site, 2 * HOUR);
        check_row(word_of("scene %d", scene).text, count_yields() == early);
        yields += early;
    }
    assert_true(yields > 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_free_gpu_comes_first_and_then_the_smallest_victim),
        cmocka_unit_test(one_large_victim_is_better_than_two_small_ones),
        cmocka_unit_test(only_the_shares_that_are_in_the_way_leave),
        cmocka_unit_test(a_job_is_ended_only_if_none_can_be_parked),
        cmocka_unit_test(nobody_leaves_for_a_waiter_that_still_could_not_start),
        cmocka_unit_test(the_waiter_is_delayed_by_the_parking_alone_and_the_job_comes_back),
        cmocka_unit_test(preemptible_jobs_pass_the_limits_and_their_successors_do_not),
        cmocka_unit_test(nobody_leaves_for_a_preemptible_waiter_or_for_an_older_version),
        cmocka_unit_test(an_idle_job_leaves_once_its_time_is_up_and_before_a_preemptible_one),
        cmocka_unit_test(fairness_evens_out_and_stops_there),
        cmocka_unit_test(fairness_leaves_a_job_its_least_run),
        cmocka_unit_test(fairness_takes_from_whoever_has_most_and_last_of_all),
        cmocka_unit_test(a_gpu_goes_to_the_waiter_for_which_it_was_vacated_though_another_reserves),
        cmocka_unit_test(shares_that_a_reserver_waits_for_are_parked_for_a_user_who_has_nothing),
        cmocka_unit_test(nobody_is_parked_back_and_forth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
