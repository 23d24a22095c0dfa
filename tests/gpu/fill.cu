// fill WAY: takes 64 MiB after 64 MiB in one of CUDA's ways until that fails. Prints how many MiB
// it got and the error, and then waits for the end of its input.
#include <cstdio>
#include <cstring>
#include <cuda.h>

static const size_t STEP = 64 << 20;

static int by_malloc()
{
    void *memory;
    return cudaMalloc(&memory, STEP);
}

static int by_pool()
{
    void *memory;
    return cudaMallocAsync(&memory, STEP, 0);
}

static int by_array()
{
    cudaArray_t array;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    return cudaMallocArray(&array, &format, 4096, 4096);
}

static int by_graph()
{
    cudaGraph_t graph;
    cudaGraphExec_t program;
    void *memory;
    cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
    cudaMallocAsync(&memory, STEP, cudaStreamPerThread);
    int error = cudaStreamEndCapture(cudaStreamPerThread, &graph);
    error = error ? error : cudaGraphInstantiateWithFlags(&program, graph, 0);
    return error ? error : cudaGraphLaunch(program, cudaStreamPerThread);
}

static int by_vmm()
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    return cuMemCreate(&handle, STEP, &properties, 0);
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        int (*allocate)();
    } ways[] = {{"malloc", by_malloc},
                {"pool", by_pool},
                {"array", by_array},
                {"graph", by_graph},
                {"vmm", by_vmm}};
    for (const auto &way : ways) {
        if (argc != 2 || strcmp(argv[1], way.name) != 0)
            continue;
        int error = cudaFree(nullptr), steps = 0;
        while (!error && !(error = way.allocate()))
            steps++;
        printf("%zu %s\n", steps * STEP >> 20,
               error == cudaErrorMemoryAllocation ? "out-of-memory" : "other");
        fflush(stdout);
        return getchar() != EOF;
    }
    return 2;
}
