#include "base/clock.h"
#include "base/units.h"

#include "unit.h"

static struct gpulease_error error;

TEST(sizes_are_read_as_people_write_them)
{
    static const struct numbered rows[] = {
        {"10G", 10 * GIB},   {"10GiB", 10 * GIB},      {"10 gb", 10 * GIB}, {" 10Gi\r\n", 10 * GIB},
        {"512M", 512 * MIB}, {"1.5 GB", 1536 * MIB},   {".5g", 512 * MIB},  {"2.G", 2 * GIB},
        {"4k", 4096},        {"1024T", 1048576 * GIB}, {"7B", 7},           {"0", 0},
    };
    for_each_row(row, rows) {
        int64_t bytes;
        check_row(row->text, parse_size("vram", row->text, &bytes, NULL) == 0);
        check_row(row->text, bytes == row->number);
    }
}

TEST(a_bad_size_gets_the_right_spelling)
{
    static const struct pair rows[] = {
        {"10", "write 10G or 10M"},  {"1,5G", "write 1.5G"},    {"1,5", "write 1.5G"},
        {"1,500M", "not a size"},    {"", "not a size"},        {"G", "not a size"},
        {"-1G", "not a size"},       {"1e3M", "not a size"},    {"1.2.3G", "not a size"},
        {"10G x", "not a size"},     {"1G512M", "not a size"},  {"10Q", "not a size"},
        {"1025T", "limit of 1024T"}, {"\x1b[2J", "'\\x1b[2J'"},
    };
    for_each_row(row, rows) {
        int64_t bytes = 7;
        int result = parse_size("vram", row->input, &bytes, &error);
        check_refused(row->input, result, GPULEASE_INVALID, &error, row->expected);
        assert_int_equal(bytes, 7);
    }
}

TEST(percentages_are_exact)
{
    static const struct numbered rows[] = {
        {"25%", 250000}, {" 100 % ", 1000000},
        {"0.01%", 100},  {"0.57%", 5700},
        {"0%", 0},       {"101%", 0},
        {"%", 0},        {"25%%", 0},
        {"-5%", 0},      {"25", 0},
    };
    for_each_row(row, rows) {
        int32_t ppm = 0;
        int result = parse_percent("vram", row->text, &ppm, NULL);
        check_row(row->text, (result == 0) == (row->number > 0) && ppm == row->number);
    }
}

TEST(durations_add_their_parts)
{
    static const struct numbered rows[] = {
        {"90", 90 * SECOND},
        {"0", 0},
        {"0.25", 250 * MILLISECOND},
        {"1h30m", 90 * MINUTE},
        {"1H 30 Min", 90 * MINUTE},
        {"2 days", 2 * DAY},
        {"1w", 7 * DAY},
        {"4.35s", 4350 * MILLISECOND},
        {"8.2s", 8200 * MILLISECOND},
        {"500ms", 500 * MILLISECOND},
        {"1.5h\r\n", 90 * MINUTE},
        {"3650d", 3650 * DAY},
        {"1:30:00", 90 * MINUTE},
        {" 00:00:05 ", 5 * SECOND},
        {"48:00:00", 2 * DAY},
        {"2-12:00:00", 60 * HOUR},
        {"2-12:30", 60 * HOUR + 30 * MINUTE},
        {"2-12", 60 * HOUR},
    };
    for_each_row(row, rows) {
        int64_t ns;
        check_row(row->text, parse_duration("wait", row->text, SECOND, &ns, NULL) == 0);
        check_row(row->text, ns == row->number);
    }
}

TEST(a_bad_duration_is_refused)
{
    static const struct pair rows[] = {
        {"30", "has no unit"},
        {"", "not a duration"},
        {"1h30", "not a duration"},
        {"-1s", "not a duration"},
        {"1:30", "write 1h30m or 1m30s"},
        {"1:60:00", "not a duration"},
        {"1-24", "not a duration"},
        {"1::00", "not a duration"},
        {"1:00:", "not a duration"},
        {"1:00:00:00", "not a duration"},
        {"1.5:00:00", "not a duration"},
        {"1:-5:00", "not a duration"},
        {"3651-0", "limit of 3650d"},
        {"1,5h", "not a duration"},
        {"h", "not a duration"},
        {"inf", "not a duration"},
        {"3651d", "limit of 3650d"},
    };
    for_each_row(row, rows) {
        int64_t ns;
        int result = parse_duration("time", row->input, 0, &ns, &error);
        check_refused(row->input, result, GPULEASE_INVALID, &error, row->expected);
    }
}

TEST(integers_keep_to_their_range)
{
    static const struct numbered rows[] = {
        {"5", 5},
        {" -3 ", -3},
        {"+9", 9},
        {"010", 10},
        {"11", 0},
        {"-4", 0},
        {"", 0},
        {"1.0", 0},
        {"0x1", 0},
        {"1 2", 0},
        {"99999999999999999999", 0},
    };
    for_each_row(row, rows) {
        int value = 0, result = parse_integer("n", row->text, -3, 10, &value, NULL);
        check_row(row->text, (result == 0) == (row->number != 0) && value == row->number);
    }
}

TEST(switches_are_yes_or_no)
{
    static const struct numbered rows[] = {
        {"yes", 1}, {"True", 1}, {" ON\r", 1}, {"1", 1},      {"no", 0},      {"FALSE", 0},
        {"0", 0},   {"", -1},    {"10", -1},   {"maybe", -1}, {"yes no", -1},
    };
    for_each_row(row, rows) {
        bool value;
        int got = parse_switch("mps", row->text, &value, NULL) < 0 ? -1 : value;
        check_row(row->text, got == row->number);
    }
}

TEST(sizes_and_durations_print_briefly)
{
    static const struct numbered sizes[] = {
        {"0 MiB", 0},         {"900 MiB", 900 * MIB},  {"1 GiB", GIB - 1},
        {"80 GiB", 80 * GIB}, {"1.5 GiB", 1536 * MIB}, {"79.6 GiB", 81559 * MIB},
    };
    static const struct numbered durations[] = {
        {"0s", -SECOND},        {"250ms", 250 * MILLISECOND}, {"45s", 45 * SECOND},
        {"1h30m", 90 * MINUTE}, {"1h", HOUR + SECOND},        {"2d3h", 51 * HOUR},
    };
    for_each_row(row, sizes)
        assert_string_equal(size_text(row->number).text, row->text);
    for_each_row(row, durations)
        assert_string_equal(duration_text(row->number).text, row->text);
}

TEST(ids_survive_being_written_and_read)
{
    for (uint64_t id = 1; id <= ID_MASK; id = id * 3 + 1)
        assert_int_equal(id_parse(id_text(id).text), id);
    assert_string_equal(id_text(ID_MASK).text, "zzzzzzzz");
    assert_int_equal(id_parse(" ZZZZzzzz\r\n"), ID_MASK);
    assert_int_equal(id_parse(NULL), 0);
    static const char *const bad[] = {"",         "abcdefg",  "abcdefghj",
                                      "abcdefgi", "../../ab", "00000000"};
    for_each_row(row, bad)
        check_row(*row, id_parse(*row) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_write_them),
        cmocka_unit_test(a_bad_size_gets_the_right_spelling),
        cmocka_unit_test(percentages_are_exact),
        cmocka_unit_test(durations_add_their_parts),
        cmocka_unit_test(a_bad_duration_is_refused),
        cmocka_unit_test(integers_keep_to_their_range),
        cmocka_unit_test(switches_are_yes_or_no),
        cmocka_unit_test(sizes_and_durations_print_briefly),
        cmocka_unit_test(ids_survive_being_written_and_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
