#include "policy/visible.h"

#include "model/site.h"

#include "unit.h"

#define U "GPU-abcd0000-1111-2222-3333-444455556666"

static struct word seen(const struct machine *machine, const char *value)
{
    struct visible visible = visible_parse(machine, value);
    struct word word = {""};
    for (int i = 0; i < visible.order.count; i++)
        text_append(word.text, sizeof word.text, "%d", visible.order.gpus[i]);
    return word;
}

/* These are the values that were tried on a real driver with one GPU. */
TEST(one_gpu_is_seen_as_the_driver_sees_it)
{
    static const char *const showing[] = {
        "0",   " 0",  "0 ",   "0,", "00",       "+0",           "0abc", "0;1",
        "0 1", "0,1", "0,-1", U,    "GPU-abcd", "GPU-ABCD0000", U ",0", "0," U, // NOLINT: joined on
                                                                                // purpose
    };
    static const char *const hiding[] = {
        "",           "-1",  ",0",    "1,0",  "\"0\"",    "[0]", "all",
        "NoDevFiles", "0,0", U "," U, "GPU-", "gpu-abcd", &U[4], " " U, // NOLINT: joined on purpose
    };
    const struct machine *machine = &site_reset(1)->world.machine;
    for_each_row(row, showing)
        check_text(*row, seen(machine, *row).text, "0");
    for_each_row(row, hiding) {
        check_text(*row, seen(machine, *row).text, "");
        check_row(*row, visible_parse(machine, *row).flaw[0]);
    }
}

TEST(order_matters_and_a_bad_entry_ends_the_list)
{
    static const struct pair rows[] = {
        {"3,1", "31"},      {"0, 2", "02"},
        {"0,2,-1,1", "02"}, {"1,7,2", "1"},
        {"0-3", "0"},       {"0 1", "0"},
        {"0,1,0", ""},      {"GPU-abcd02,GPU-abcd01", "21"},
        {"GPU-abcd", ""},   {VISIBLE_PENDING, ""},
    };
    const struct machine *machine = &site_reset(4)->world.machine;
    for_each_row(row, rows)
        check_text(row->input, seen(machine, row->input).text, row->expected);
}

TEST(only_a_list_that_misleads_has_a_flaw)
{
    const struct machine *machine = &site_reset(4)->world.machine;
    assert_non_null(strstr(visible_parse(machine, "0-3").flaw, "reads '0-3' as 0"));
    assert_non_null(strstr(visible_parse(machine, "0 1").flaw, "reads '0 1' as 0"));
    assert_non_null(strstr(visible_parse(machine, "1,1").flaw, "twice"));
    assert_string_equal(visible_parse(machine, "0, 1 ,2,").flaw, "");
}

TEST(integers_count_in_pci_order)
{
    struct site *site = site_reset(3);
    text_copy(site->gpus[0].pci, sizeof site->gpus[0].pci, "0001:01:00.0");
    assert_string_equal(seen(&site->world.machine, "0,1,2").text, "120");
}

TEST(only_cuda_knows_its_order_on_mixed_or_failing_gpus)
{
    struct site *site = site_reset(2);
    const struct machine *machine = &site->world.machine;
    assert_true(order_is_pci(machine, NULL));
    text_copy(site->gpus[1].name, sizeof site->gpus[1].name, "NVIDIA H100");
    assert_false(order_is_pci(machine, "FASTEST_FIRST"));
    assert_true(order_is_pci(machine, "PCI_BUS_ID"));
    site->gpus[0].error = 15;
    assert_false(order_is_pci(machine, "PCI_BUS_ID"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_gpu_is_seen_as_the_driver_sees_it),
        cmocka_unit_test(order_matters_and_a_bad_entry_ends_the_list),
        cmocka_unit_test(only_a_list_that_misleads_has_a_flaw),
        cmocka_unit_test(integers_count_in_pci_order),
        cmocka_unit_test(only_cuda_knows_its_order_on_mixed_or_failing_gpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
