#include "os/channel.h"

#include <stddef.h>
#include <sys/un.h>

/* A packet must fit in the socket's buffer, so larger messages are cut into these. */
#define PACKET_BYTES 65536

union control {
    struct cmsghdr head;
    char room[CMSG_SPACE(CHANNEL_MAX_FDS * sizeof(int))];
};

bool channel_pair(int *near, int *far)
{
    int ends[2];
    bool made = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
    *near = made ? ends[0] : -1;
    *far = made ? ends[1] : -1;
    return made;
}

static int open_socket(struct word name, bool listens)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const struct sockaddr *at = (struct sockaddr *)&address;
    text_copy(address.sun_path + 1, sizeof address.sun_path - 1, name.text);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name.text));
    auto_close int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (listens ? bind(fd, at, size) < 0 || listen(fd, SOMAXCONN) < 0 : connect(fd, at, size) < 0)
        return -1;
    return take_fd(&fd);
}

int channel_listen(struct word name)
{
    return open_socket(name, true);
}

int channel_accept(int listener)
{
    return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

int channel_connect(struct word name)
{
    return open_socket(name, false);
}

struct ucred channel_peer(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}

bool channel_send_fds(int fd, const void *message, size_t size, const int fds[CHANNEL_MAX_FDS])
{
    union control control = {.room = {0}};
    size_t fds_size = 0;
    for (int i = 0; fds && i < CHANNEL_MAX_FDS; i++) {
        memcpy(control.room + CMSG_LEN(fds_size), &fds[i], sizeof *fds);
        fds_size += fds[i] < 0 ? 0 : sizeof *fds;
    }
    control.head = (struct cmsghdr){CMSG_LEN(fds_size), SOL_SOCKET, SCM_RIGHTS};
    for (size_t done = 0; done < size; done += PACKET_BYTES, fds_size = 0) {
        struct iovec part = {(char *)message + done, MIN(size - done, PACKET_BYTES)};
        struct msghdr packet = {.msg_iov = &part,
                                .msg_iovlen = 1,
                                .msg_control = &control,
                                .msg_controllen = fds_size ? CMSG_SPACE(fds_size) : 0};
        if (TEMP_FAILURE_RETRY(sendmsg(fd, &packet, MSG_NOSIGNAL)) < 0)
            return false;
    }
    return true;
}

bool channel_send(int fd, const void *message, size_t size)
{
    return channel_send_fds(fd, message, size, NULL);
}

enum channel_result channel_receive(int fd, void *message, size_t size, struct loop *loop,
                                    int64_t deadline_ns)
{
    for (size_t done = 0; done < size;) {
        union control control;
        struct iovec part = {(char *)message + done, MIN(size - done, PACKET_BYTES)};
        struct msghdr packet = {.msg_iov = &part,
                                .msg_iovlen = 1,
                                .msg_control = &control,
                                .msg_controllen = sizeof control};
        ssize_t got = recvmsg(fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (got == (ssize_t)part.iov_len) {
            done += part.iov_len;
            continue;
        }
        /* A peer that exits with a message unread causes one ECONNRESET, ahead of what it sent. */
        if (got < 0 && (errno == ECONNRESET || errno == EINTR))
            continue;
        if (got >= 0 || errno != EAGAIN)
            return CHANNEL_CLOSED;
        enum wait_result result =
            deadline_ns ? loop_wait(done ? NULL : loop, readable(fd), deadline_ns) : WAIT_TIMED_OUT;
        if (result != WAIT_READY)
            return result == WAIT_TIMED_OUT ? CHANNEL_TIMED_OUT : CHANNEL_INTERRUPTED;
    }
    return CHANNEL_OK;
}

bool channel_has_message(int fd)
{
    return recv(fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}
