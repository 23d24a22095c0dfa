// parked GIB: fills that much GPU memory and prints "ready PID". Then, for each line of input, it
// checks the memory, which blocks while it is parked, and prints "intact".
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

__global__ void visit(size_t *words, size_t count, bool writes)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        size_t value = i * 0x9e3779b97f4a7c15;
        if (writes)
            words[i] = value;
        else if (words[i] != value)
            __trap();
    }
}

int main(int argc, char **argv)
{
    size_t *words, count = argc == 2 ? (size_t)(atof(argv[1]) * (1 << 27)) : 0;
    if (cudaMalloc(&words, count * sizeof *words) != cudaSuccess)
        return 1;
    for (bool writes = true; writes || getchar() != EOF; writes = false) {
        visit<<<1024, 256>>>(words, count, writes);
        if (cudaDeviceSynchronize() != cudaSuccess)
            return 1;
        printf(writes ? "ready %d\n" : "intact\n", getpid());
        fflush(stdout);
    }
}
