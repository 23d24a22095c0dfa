// Prints the seconds that the quickest of 40 rounds of 5,000 empty kernels took.
#include <chrono>
#include <cstdio>

__global__ void nothing()
{
}

int main()
{
    double best_s = 1e9;
    for (int round = 0; round < 40; round++) {
        auto began = std::chrono::steady_clock::now();
        for (int i = 0; i < 5000; i++)
            nothing<<<1, 1>>>();
        if (cudaDeviceSynchronize() != cudaSuccess)
            return 1;
        std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
        best_s = took.count() < best_s ? took.count() : best_s;
    }
    printf("%.9f\n", best_s);
}
