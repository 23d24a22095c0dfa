/* What is free, what fits, and the limits. */
#include "scene.h"

TEST(a_whole_lease_and_a_share_exclude_each_other)
{
    site = site_reset(2);
    assert_int_equal(ask(ALICE, "")->gpus, 0x1);
    assert_int_equal(ask(ALICE, "share")->gpus, 0x2);
    assert_string_equal(reason(ask(BOB, "share on=0")), "GPU 0 leased");
    assert_string_equal(reason(ask(BOB, "on=1")), "GPU 1 leased");
}

TEST(shares_count_their_promises)
{
    static const struct numbered rows[] = {
        {"vram=8G", 3},   {"vram=8193M", 2}, {"vram=25%", 4},
        {"vram=100%", 1}, {"per-gpu=5", 5},  {"share", MAX_LEASES_PER_GPU},
        {"mps", 48},
    };
    for_each_row(row, rows) {
        site = site_reset(1);
        ask_many(300, ALICE, row->text, NEVER);
        check_row(row->text, site->world.holder_count == row->number);
    }
}

TEST(a_share_that_overruns_takes_room_from_the_next)
{
    site = site_reset(1);
    ask(ALICE, "vram=8G");
    site->world.usage[0].excess_bytes = 9 * GIB;
    assert_string_equal(reason(ask(BOB, "vram=8G")), "GPU 0 short of memory");
}

TEST(a_holders_limit_of_leases_binds_later_shares)
{
    site = site_reset(1);
    ask(ALICE, "per-gpu=2");
    assert_true(ask(BOB, "share")->gpus);
    assert_string_equal(reason(ask(BOB, "share")), "GPU 0 at the limit of leases");
}

TEST(an_exclusive_gpu_is_never_shared)
{
    site = site_reset(1);
    site->gpus[0].mode = MODE_EXCLUSIVE;
    assert_true(ask(ALICE, "share")->gpus);
    assert_false(ask(ALICE, "share")->gpus);
}

TEST(outside_use_is_respected)
{
    static const struct {
        uid_t uid;
        const char *options, *reason;
    } rows[] = {
        {ALICE, "", "GPU 0 used outside gpulease"},
        {BOB, "", "GPU 0 used outside gpulease"},
        {ALICE, "share", "GPU 0 used outside gpulease"},
        {ALICE, "vram=8G with-outsiders", "GPU 0 short of memory"},
        {ALICE, "vram=3G with-outsiders", NULL},
        {BOB, "share", NULL},
    };
    for_each_row(row, rows) {
        site = site_reset(1);
        add_outsider(0, BOB, 21 * GIB);
        struct job *job = ask(row->uid, row->options);
        check_text(row->options, job->gpus ? "" : reason(job), row->reason ? row->reason : "");
    }
}

TEST(each_obstacle_is_named)
{
    site = site_reset(5);
    site->world.drained = 0x1;
    site->world.unrecorded = 0x2;
    site->world.usage[2].unexplained = true;
    site->world.usage[3].ending = true;
    assert_string_equal(reason(ask(ALICE, "gpus=2")),
                        "needs 2; GPU 4 free; GPU 1 held by a lease in another state folder "
                        "(GPULEASE_DIR), or whose record is missing; "
                        "GPU 0 drained; GPU 2 holding memory with no visible owner "
                        "(unexplained_memory in the settings allows more); "
                        "GPU 3 used by a process that is dying or cannot be seen");
}

TEST(a_gpu_rests_for_all_but_the_outsider)
{
    site = site_reset(2);
    for (int g = 0; g < 2; g++)
        site->world.usage[g] = (struct gpu_usage){
            .cooldown_until_ns = site->world.now_ns + 30 * SECOND, .cooldown_uid = BOB};
    struct job *alices = ask(ALICE, "");
    assert_true(ask(BOB, "")->gpus);
    site_run(site, 29 * SECOND);
    assert_false(alices->gpus);
    site_run(site, SECOND);
    assert_true(alices->gpus);
}

TEST(a_range_takes_as_many_as_it_can)
{
    site = site_reset(8);
    assert_int_equal(gpuset_count(ask(ALICE, "gpus=2-5")->gpus), 5);
    assert_int_equal(gpuset_count(ask(ALICE, "gpus=2-5")->gpus), 3);
    assert_false(ask(ALICE, "gpus=2-5")->gpus);
}

TEST(all_means_every_gpu_that_could_serve)
{
    site = site_reset(4);
    site->world.drained = 0x1;
    site->gpus[3].usable_bytes = 8 * GIB;
    struct job *first = ask(ALICE, "on=1"), *all = ask(BOB, "gpus=all vram=10G");
    assert_false(all->gpus);
    end(first);
    assert_int_equal(all->gpus, 0x6);
}

TEST(the_limits_cut_ranges_short)
{
    site = site_reset(8);
    site->world.policy.most_per_user = 4;
    site->world.policy.leave_free = 1;
    assert_int_equal(gpuset_count(ask(ALICE, "gpus=all")->gpus), 4);
    assert_string_equal(reason(ask(ALICE, "on=7")), "GPU 7 over the limit for one user");
    assert_int_equal(gpuset_count(ask(BOB, "gpus=1-8")->gpus), 3);
    assert_non_null(strstr(reason(ask(CAROL, "")), "left free for outsiders"));
}

TEST(a_share_may_reuse_a_gpu_at_the_limits)
{
    site = site_reset(3);
    site->world.policy.most_per_user = 1;
    site->world.policy.leave_free = 2;
    gpuset gpus = ask(ALICE, "share")->gpus;
    assert_int_equal(ask(ALICE, "share")->gpus, gpus);
    assert_int_equal(ask(BOB, "share gpus=1-2")->gpus, gpus);
}

TEST(what_can_never_fit_is_told_from_what_does_not_fit_now)
{
    site = site_reset(4);
    ask(ALICE, "gpus=2");
    const struct waiter *three = &ask(BOB, "gpus=3")->waiter;
    assert_true(fit_beside(&site->world, three, NULL, 0));
    assert_false(fit_beside(&site->world, three, site->holders, 1));
    site->world.policy.leave_free = 2;
    assert_false(fit_beside(&site->world, three, NULL, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_whole_lease_and_a_share_exclude_each_other),
        cmocka_unit_test(shares_count_their_promises),
        cmocka_unit_test(a_share_that_overruns_takes_room_from_the_next),
        cmocka_unit_test(a_holders_limit_of_leases_binds_later_shares),
        cmocka_unit_test(an_exclusive_gpu_is_never_shared),
        cmocka_unit_test(outside_use_is_respected),
        cmocka_unit_test(each_obstacle_is_named),
        cmocka_unit_test(a_gpu_rests_for_all_but_the_outsider),
        cmocka_unit_test(a_range_takes_as_many_as_it_can),
        cmocka_unit_test(all_means_every_gpu_that_could_serve),
        cmocka_unit_test(the_limits_cut_ranges_short),
        cmocka_unit_test(a_share_may_reuse_a_gpu_at_the_limits),
        cmocka_unit_test(what_can_never_fit_is_told_from_what_does_not_fit_now),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
