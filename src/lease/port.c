#include "lease/port.h"

#include <netinet/in.h>
#include <sys/socket.h>

/* Below the ports that the kernel gives to outgoing connections, and below PyTorch's defaults. */
#define FIRST_PORT 10000
#define PORT_COUNT 19400

/* The bytes up to 4095 name formats, and those of the GPUs begin at 1 GiB. */
static struct flock lock_of(int port, short type)
{
    return (struct flock){.l_type = type, .l_start = port, .l_len = 1};
}

static void set_lock(const struct folder *folder, int port, short type)
{
    struct flock lock = lock_of(port, type);
    fcntl(folder_outermost(folder), F_OFD_SETLK, &lock);
}

static bool has_other_holder(const struct folder *folder, int port)
{
    struct flock lock = lock_of(port, F_WRLCK);
    return fcntl(folder_outermost(folder), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* An IPv6 socket collides with the users of both protocols. */
static bool is_in_use(int port)
{
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = six.sin6_port};
    auto_close int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        return bind(fd, (struct sockaddr *)&six, sizeof six) < 0 && errno == EADDRINUSE;
    fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return bind(fd, (struct sockaddr *)&four, sizeof four) < 0 && errno == EADDRINUSE;
}

int port_take(const struct folder *folder, uint64_t seed)
{
    for (uint64_t i = 0; i < PORT_COUNT; i++) {
        /* It locks first and checks second, so of two rivals at least one sees the other. */
        int port = port_join(folder, FIRST_PORT + (int)((seed + i) % PORT_COUNT));
        if (!has_other_holder(folder, port) && !is_in_use(port))
            return port;
        set_lock(folder, port, F_UNLCK);
    }
    return 0;
}

int port_join(const struct folder *folder, int port)
{
    set_lock(folder, port, F_RDLCK);
    return port;
}
