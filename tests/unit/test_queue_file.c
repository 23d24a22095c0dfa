#include "state/queue_file.h"

#include "base/clock.h"
#include "unit.h"

#include <sys/mman.h>

/* Two views of one empty file, as two processes have them. */
static void open_twice(struct queue_file *first, struct queue_file *second)
{
    *first = (struct queue_file){.fd = memfd_create("board", MFD_CLOEXEC)};
    assert_int_equal(ftruncate(first->fd, sizeof first->head), 0);
    queue_file_note_dirty(first, "GPU-a");
    *second = *first;
}

TEST(a_lease_that_ends_during_a_pass_is_not_noted_as_an_outsider)
{
    struct queue_file pass, release;
    open_twice(&pass, &release);
    int64_t read_ns = now_ns();
    queue_file_note_dirty(&release, "GPU-a");
    queue_file_note_outsider(&pass, "GPU-a", 7, read_ns);
    assert_int_equal(queue_file_notes(&pass, "GPU-a").seen_ns, 0);
    close(pass.fd);
}

TEST(use_that_is_seen_after_the_last_lease_ended_is_noted)
{
    struct queue_file pass, release;
    open_twice(&pass, &release);
    int64_t read_ns = now_ns() + 1;
    queue_file_note_outsider(&pass, "GPU-a", 7, read_ns);
    assert_int_equal(queue_file_notes(&pass, "GPU-a").seen_ns, read_ns);
    assert_int_equal(queue_file_notes(&pass, "GPU-a").seen_uid, 7);
    close(pass.fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lease_that_ends_during_a_pass_is_not_noted_as_an_outsider),
        cmocka_unit_test(use_that_is_seen_after_the_last_lease_ended_is_noted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
