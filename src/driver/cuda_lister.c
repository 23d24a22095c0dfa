/* A program that starts CUDA and writes what it shows to standard input, which is a channel. */
#include "driver/libcuda.h"

#include <signal.h>
#include <sys/prctl.h>

int main(void)
{
    struct libcuda cuda;
    struct cuda_listing listing = {.result = CUDA_ABSENT};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* Whatever the driver prints must not be taken for the answer. */
    (void)!freopen("/dev/null", "w", stdout);
    (void)!freopen("/dev/null", "w", stderr);
    if (libcuda_load(&cuda, 0))
        listing.result = cuda.init(0);
    if (!listing.result)
        libcuda_list(&cuda, &listing);
    return write(STDIN_FILENO, &listing, sizeof listing) < 0;
}
