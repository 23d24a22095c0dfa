#include "rank/output_mux.h"

#include "job/say.h"
#include "os/channel.h"

#include <sys/ioctl.h>
#include <sys/prctl.h>

#define CHUNK_BYTES 65536
#define LONGEST_LINE_BYTES (16 * MIB) /* a longer one goes out in pieces */

struct source {
    int fd, sink;
    struct word tag;
    char *text; /* the start of a line */
    size_t size, room;
};

struct sink {
    const char *line_ends;
    const struct source **mid_line; /* whose line is unfinished there, if anyone's */
    bool is_broken;
};

struct writer {
    int count;
    bool has_failed;
    struct source sources[2 * MAX_GPUS + 1];
    struct sink sinks[STDERR_FILENO + 1];
    const struct source *mid_line[2];
    size_t pending;
    char out[CHUNK_BYTES];
};

static void write_out(struct writer *writer, int fd, const char *data, size_t size)
{
    while (size && !writer->sinks[fd].is_broken) {
        ssize_t written = write(fd, data, size);
        if (written >= 0) {
            data += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            loop_wait(NULL, (struct pollfd){fd, POLLOUT, 0}, NEVER);
        } else {
            writer->sinks[fd].is_broken = true;
            writer->has_failed |= errno != EPIPE;
            if (errno != EPIPE)
                complain("cannot write the output: %m");
        }
    }
}

static void write_pending(struct writer *writer, int fd)
{
    write_out(writer, fd, writer->out, writer->pending);
    writer->pending = 0;
}

static void put(struct writer *writer, int fd, const char *data, size_t size)
{
    if (writer->pending + size > sizeof writer->out)
        write_pending(writer, fd);
    if (size > sizeof writer->out) {
        write_out(writer, fd, data, size);
        return;
    }
    memcpy(writer->out + writer->pending, data, size);
    writer->pending += size;
}

static bool ends_line(const struct sink *sink, char byte)
{
    return byte == sink->line_ends[0] || byte == sink->line_ends[1];
}

/* Sends on the first `size` bytes that the source has. */
static void emit(struct writer *writer, struct source *source, size_t size)
{
    const struct sink *sink = &writer->sinks[source->sink];
    if (!size || !source->text)
        return;
    if (*sink->mid_line && *sink->mid_line != source)
        put(writer, source->sink, "\n", 1);
    for (size_t from = 0, to; from < size; from = to) {
        for (to = source->tag.text[0] ? from + 1 : size; to < size; to++)
            if (ends_line(sink, source->text[to - 1]))
                break;
        if (from || *sink->mid_line != source)
            put(writer, source->sink, source->tag.text, strlen(source->tag.text));
        put(writer, source->sink, source->text + from, to - from);
    }
    write_pending(writer, source->sink);
    *sink->mid_line = ends_line(sink, source->text[size - 1]) ? NULL : source;
    source->size -= size;
    memmove(source->text, source->text + size, source->size);
}

static void make_room(struct writer *writer, struct source *source)
{
    if (source->size + CHUNK_BYTES <= source->room)
        return;
    size_t room = 2 * (source->size + CHUNK_BYTES);
    char *text = source->size < LONGEST_LINE_BYTES ? realloc(source->text, room) : NULL;
    if (!text) {
        emit(writer, source, source->size);
        return;
    }
    source->text = text;
    source->room = MIN(room, LONGEST_LINE_BYTES + CHUNK_BYTES);
}

/* Reads once, and sends on the lines that this completes. Returns how many bytes came. */
static size_t take(struct writer *writer, struct source *source)
{
    const struct sink *sink = &writer->sinks[source->sink];
    make_room(writer, source);
    size_t old = source->size;
    ssize_t got = source->text ? read(source->fd, source->text + old, CHUNK_BYTES) : 0;
    /* With the reader gone, a worker's next write gets the SIGPIPE that it would have got. */
    if (got <= 0 || sink->is_broken) {
        emit(writer, source, source->size);
        close_fd(&source->fd);
        return 0;
    }
    size_t end = source->size += (size_t)got;
    while (end > old && !ends_line(sink, source->text[end - 1]))
        end--;
    emit(writer, source, end > old ? end : 0);
    return (size_t)got;
}

/* Sends on what is there now. What a leftover process keeps writing does not prolong it. */
static void drain(struct writer *writer, struct source *source)
{
    int waiting = 0;
    ioctl(source->fd, FIONREAD, &waiting);
    while (waiting > 0 && source->fd >= 0)
        waiting -= (int)take(writer, source);
    emit(writer, source, source->size);
}

static void describe_sinks(struct writer *writer)
{
    struct stat out, err;
    bool is_one = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
                  out.st_dev == err.st_dev && out.st_ino == err.st_ino;
    /* On a terminal, progress bars must not wait for a newline. */
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        writer->sinks[fd] = (struct sink){.line_ends = isatty(fd) ? "\n\r" : "\n\n",
                                          .mid_line = &writer->mid_line[is_one ? 0 : fd - 1]};
}

static void serve(struct writer *writer, int control)
{
    struct pollfd fds[LENGTH(writer->sources) + 1];
    describe_sinks(writer);
    for (;;) {
        bool is_needed = control >= 0;
        for (int i = 0; i < writer->count; i++) {
            fds[i] = readable(writer->sources[i].fd);
            is_needed |= fds[i].fd >= 0;
        }
        if (!is_needed)
            return;
        fds[writer->count] = readable(control);
        loop_step(NULL, fds, writer->count + 1, NEVER);
        for (int i = 0; i < writer->count; i++)
            if (fds[i].revents)
                take(writer, &writer->sources[i]);
        if (fds[writer->count].revents &&
            channel_receive(control, &(char){0}, 1, NULL, 0) != CHANNEL_OK) {
            close_fd(&control);
        } else if (fds[writer->count].revents) {
            for (int i = 0; i < writer->count; i++)
                drain(writer, &writer->sources[i]);
            channel_send(control, &writer->has_failed, sizeof writer->has_failed);
        }
    }
}

/* Returns the end to write to, or -1. */
static int add_source(struct writer *writer, int sink, struct word tag)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    writer->sources[writer->count++] = (struct source){.fd = ends[0], .sink = sink, .tag = tag};
    return ends[1];
}

/* It must keep neither the lease, nor the wrapper, nor the other ends of its own pipes alive. */
static _Noreturn void become_writer(struct writer *writer, int control)
{
    int kept[3 + LENGTH(writer->sources)] = {control, STDOUT_FILENO, STDERR_FILENO};
    for (int i = 0; i < writer->count; i++)
        kept[3 + i] = writer->sources[i].fd;
    close_all_fds_but(kept, 3 + writer->count);
    prctl(PR_SET_NAME, "gpu-output");
    serve(writer, control);
    _exit(0);
}

int output_mux_start(struct output_mux *mux, int workers, bool tags, struct gpulease_error *error)
{
    auto_free struct writer *writer = calloc(1, sizeof *writer);
    bool ok = writer;
    *mux = (struct output_mux){.control = -1};
    for (int i = 0; ok && i < 2 * workers; i++) {
        struct word tag = tags ? word_of("[%d] ", i / 2) : (struct word){""};
        ok = (mux->ends[i / 2][i % 2] = add_source(writer, STDOUT_FILENO + i % 2, tag)) >= 0;
    }
    auto_close int own = ok ? add_source(writer, STDERR_FILENO, (struct word){""}) : -1;
    int forked = own < 0 ? -1 : child_fork_orphan(&mux->control);
    if (forked < 0)
        return fail(error, GPULEASE_SYSTEM, "cannot collect the output: %m; see `ulimit -a`");
    if (forked == 0)
        become_writer(writer, mux->control);
    for (int i = 0; i < writer->count; i++)
        close(writer->sources[i].fd);
    dup2(own, STDERR_FILENO);
    return 0;
}

bool output_mux_flush(struct output_mux *mux, struct keeper *keeper, int64_t until_ns)
{
    mux->flushes += channel_send(mux->control, "", 1);
    while (mux->flushes && now_ns() < until_ns) {
        struct pollfd answer = readable(mux->control);
        if (!keeper_step(keeper, &answer, 1, until_ns))
            return false;
        if (answer.revents &&
            channel_receive(mux->control, &mux->has_failed, sizeof(bool), NULL, 0) != CHANNEL_OK)
            mux->has_failed = true;
        mux->flushes -= answer.revents != 0;
    }
    return true;
}
