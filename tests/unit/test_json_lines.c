#include "state/json_lines.h"

#include "unit.h"

TEST(a_line_is_read_as_jansson_reads_it_whatever_came_before)
{
    static const char *const lines[] = {
        "{\"a\":1,\"b\":[\"x\"]}",
        "{\"a\":null,\"b\":[\"y\",\"z\",true]}",
        "{\"a\":\"\\\"\xc3\xa9\\u00e9\",\"b\":[]}",
        "{\"a\":\"\xf0\x9f\x9a\x80\",\"b\":false}",
        "{\"a\":9223372036854775807,\"b\":[[0]]}",
        "{\"a\":-1,\"b\":1.5}",
        "{\"a\":1e3,\"b\":{}}",
        "{\"b\":1,\"a\":2}",
        "{\"a\":1,\"b\":2,\"c\":3}",
        "{\"a\": 1,\"b\":2}\r",
        "{\"a\\\"\":1}",
        "{}",
        "[1]",
        /* These are not JSON. */
        "{\"a\"\":1}",
        "{\"a\":01,\"b\":2}",
        "{\"a\":99999999999999999999,\"b\":2}",
        "{\"a\":\"\xff\",\"b\":2}",
        "{\"a\":\"\t\",\"b\":2}",
        "{\"a\":1,\"b\":[1,]}",
        "{\"a\":1,\"b\":2}x",
        "{\"a\":1,\"b\":\"x",
        "}",
        "",
    };
    for_each_row(before, lines)
        for_each_row(line, lines) {
            auto_json json_t *last = json_loads(*before, 0, NULL);
            auto_json json_t *expected = json_loads(*line, 0, NULL);
            json_lines_parse(&last, *line, strlen(*line));
            check_row(*line, expected ? json_equal(expected, last) : !last);
        }
}

TEST(a_line_of_the_same_shape_reuses_the_object)
{
    static const char line[] = "{\"a\":\"\xc3\xa9\\n\",\"b\":[\"x\"],\"c\":7}";
    auto_json json_t *first = json_loads("{\"a\":null,\"b\":[1,2],\"c\":1}", 0, NULL);
    auto_json json_t *last = json_incref(first);
    json_lines_parse(&last, line, strlen(line));
    assert_ptr_equal(last, first);
    assert_int_equal(field_number(last, "c"), 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_is_read_as_jansson_reads_it_whatever_came_before),
        cmocka_unit_test(a_line_of_the_same_shape_reuses_the_object),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
