// saturate COUNT: runs that many kernels, each of which keeps every multiprocessor busy.
#include <cstdlib>

__global__ void spin(float *out)
{
    float value = threadIdx.x;
    for (int i = 0; i < 100000; i++)
        value = value * 1.0001f + 1;
    out[threadIdx.x] = value;
}

int main(int argc, char **argv)
{
    float *out;
    if (argc != 2 || cudaMalloc(&out, 1024 * sizeof *out) != cudaSuccess)
        return 1;
    for (int i = 0; i < atoi(argv[1]); i++)
        spin<<<4096, 1024>>>(out);
    return cudaDeviceSynchronize() != cudaSuccess;
}
