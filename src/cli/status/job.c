#include "cli/status/job.h"

#include "batch/words.h"
#include "cli/view/fields.h"

#include <inttypes.h>

#define NAME_WIDTH 10
#define LINE_SIZE 4096

static void draw_line(const struct screen *screen, const char *name, const char *text)
{
    if (!*text)
        return;
    screen_print(screen, FAINT, "%-*s", NAME_WIDTH, name);
    screen_wrap(screen, PLAIN, text, NAME_WIDTH, NAME_WIDTH);
}

/* On one line however long it is, so that it can be copied. */
static void draw_path(const struct screen *screen, const json_t *job, const char *key)
{
    if (*field_text(job, key)) {
        screen_print(screen, FAINT, "%-*s", NAME_WIDTH, key);
        fprintf(screen->out, "%s\n", field_text(job, key));
    }
}

static void draw_command(const struct screen *screen, const json_t *command)
{
    if (!json_array_size(command))
        return;
    screen_print(screen, FAINT, "%-*s", NAME_WIDTH - 1, "command");
    for_each_element(word, command) {
        fputc(' ', screen->out);
        words_quote(screen->out, json_is_string(word) ? json_string_value(word) : "");
    }
    fputc('\n', screen->out);
}

static void draw_state(const struct screen *screen, const json_t *job)
{
    char text[LINE_SIZE];
    text_copy(text, sizeof text, field_flag(job, "hold") ? "holding" : field_text(job, "state"));
    if (field_is(job, "outcome", "timed_out"))
        text_append(text, sizeof text, ": it ran out of time");
    else if (field_is(job, "state", "failed") && field_number(job, "status") != UNKNOWN)
        text_append(text, sizeof text, " with status %s", field_number_text(job, "status").text);
    if (field_flag(job, "cancelled"))
        text_append(text, sizeof text, ", and cancelled");
    if (*field_text(job, "parent"))
        text_append(text, sizeof text, ", in %s", field_text(job, "parent"));
    if (*field_text(job, "note"))
        text_append(text, sizeof text, " (%s)", field_text(job, "note"));
    draw_line(screen, "state", text);
}

static void draw_request(const struct screen *screen, const json_t *job)
{
    char text[LINE_SIZE] = "";
    const char *name;
    json_t *value, *options = json_object_get(job, "request");
    struct word time = duration_text(field_number(job, "time_ms") * MILLISECOND);
    json_object_foreach(options, name, value) {
        const char *shown = strcmp(name, "time") == 0 ? time.text : field_text(options, name);
        text_append(text, sizeof text, " --%s%s%s", name, *shown ? " " : "", shown);
    }
    draw_line(screen, "request", text_trim(text));
}

static void draw_list(const struct screen *screen, const char *name, const json_t *list)
{
    char text[LINE_SIZE] = "";
    for_each_element(item, list) {
        struct word number = word_of("%d", (int)json_integer_value(item));
        text_append(text, sizeof text, "%s%s", *text ? ", " : "",
                    json_is_string(item) ? json_string_value(item) : number.text);
    }
    draw_line(screen, name, text);
}

static void draw_reason(const struct screen *screen, const json_t *job)
{
    char text[LINE_SIZE];
    int64_t age_ms = field_number(job, "now_ms") - field_number(job, "reason_ms");
    text_copy(text, sizeof text, field_text(job, "reason"));
    if (*text && age_ms >= 2000)
        text_append(text, sizeof text, " (as of %s ago)", span_text(age_ms).text);
    draw_line(screen, "waits", text);
}

static void draw_memory(const struct screen *screen, const json_t *job)
{
    static const char *const parts[][2] = {
        {"used_bytes", "now"}, {"peak_bytes", "at its peak"}, {"vram_bytes", "promised"}};
    char text[LINE_SIZE] = "";
    for (int i = 0; i < LENGTH(parts) && field_number(job, "started_ms") != UNKNOWN; i++)
        if (field_number(job, parts[i][0]) != UNKNOWN)
            text_append(text, sizeof text, "%s%s %s", *text ? ", " : "",
                        size_text(field_number(job, parts[i][0])).text, parts[i][1]);
    draw_line(screen, "memory", text);
}

static void draw_parking(const struct screen *screen, const json_t *job)
{
    char text[LINE_SIZE] = "";
    if (*field_text(job, "parked_because"))
        text_append(text, sizeof text, "because %s", field_text(job, "parked_because"));
    if (*field_text(job, "cannot_park"))
        text_append(text, sizeof text, "not possible: %s", field_text(job, "cannot_park"));
    if (field_number(job, "parked_ms") > 0)
        text_append(text, sizeof text, "%s%s in all so far", *text ? "; " : "",
                    span_text(field_number(job, "parked_ms")).text);
    draw_line(screen, "parking", text);
    if (field_number(job, "idle_ms") >= 1000)
        draw_line(
            screen, "idle",
            word_of("no CUDA call for %s", span_text(field_number(job, "idle_ms")).text).text);
}

static void draw_progress(const struct screen *screen, const json_t *progress)
{
    static const char *const parts[] = {"failed", "running"};
    char text[LINE_SIZE] = "";
    if (!json_is_object(progress))
        return;
    text_append(text, sizeof text, "%s of %s succeeded",
                field_number_text(progress, "succeeded").text,
                field_number_text(progress, "tasks").text);
    for (int i = 0; i < LENGTH(parts); i++)
        if (field_number(progress, parts[i]) > 0)
            text_append(text, sizeof text, ", %s %s", field_number_text(progress, parts[i]).text,
                        parts[i]);
    draw_line(screen, "tasks", text);
}

static void draw_times(const struct screen *screen, const json_t *job)
{
    static const char *const names[] = {"queued", "started", "ends", "ended"};
    for (int i = 0; i < LENGTH(names); i++) {
        int64_t at_ms = field_number(job, word_of("%s_ms", names[i]).text);
        int64_t ahead_ms = at_ms - field_number(job, "now_ms");
        if (at_ms != UNKNOWN)
            draw_line(screen, names[i],
                      word_of(ahead_ms > 0 ? "%s (in %s)" : "%s (%s ago)", date_text(at_ms).text,
                              span_text(imaxabs(ahead_ms)).text)
                          .text);
    }
}

void status_draw_job(const struct screen *screen, const json_t *job)
{
    const json_t *indices = json_object_get(job, "indices");
    draw_line(screen, "id", field_text(job, "id"));
    draw_line(screen, "user", field_text(job, "user"));
    draw_line(screen, "label", field_text(job, "label"));
    draw_state(screen, job);
    draw_request(screen, job);
    draw_list(screen, "after", json_object_get(job, "after"));
    draw_list(screen, "after any", json_object_get(job, "after_any"));
    draw_reason(screen, job);
    draw_list(screen, "GPUs", json_is_array(indices) ? indices : json_object_get(job, "gpus"));
    draw_memory(screen, job);
    draw_parking(screen, job);
    draw_progress(screen, json_object_get(job, "progress"));
    draw_times(screen, job);
    draw_command(screen, json_object_get(job, "command"));
    draw_path(screen, job, "folder");
    draw_path(screen, job, "log");
}
