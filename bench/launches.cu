// A library with one call, which launches 1,000 empty kernels and waits for them.
__global__ void nothing()
{
}

extern "C" int launch_many()
{
    for (int i = 0; i < 1000; i++)
        nothing<<<1, 1>>>();
    return cudaDeviceSynchronize();
}
