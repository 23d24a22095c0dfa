# The stand-in driver, built into sim/. docs/stand-in.md is its manual.
find_package(Threads REQUIRED)

# It is loaded into plain and sanitized programs alike, so it is never instrumented itself.
add_compile_options(-fno-sanitize=all -Wno-missing-prototypes)
add_link_options(-fno-sanitize=all)
add_compile_definitions(_GNU_SOURCE)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/sim)

add_library(sim_core STATIC description.c machine.c contexts.c visible.c mps_client.c)
target_link_libraries(sim_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# nodelete: like the real ones, these keep descriptors and memory for the life of the process.
function(sim_library target file)
  cmake_path(GET file FILENAME name)
  cmake_path(GET file PARENT_PATH folder)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE sim_core)
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} PREFIX "" SUFFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/sim/${folder})
endfunction()

set(nvml nvml.c nvml_device.c nvml_links.c nvml_processes.c)
sim_library(sim_nvml libnvidia-ml.so.1 ${nvml})
sim_library(sim_nvml_minimal minimal/libnvidia-ml.so.1 nvml.c)
sim_library(sim_nvml_v3 v3/libnvidia-ml.so.1 ${nvml})
target_compile_definitions(sim_nvml_v3 PRIVATE ONLY_WIDE_V3)
sim_library(sim_cuda libcuda.so.1 cuda.c kernel.c checkpoint.c)

add_executable(simjob simjob.c job_log.c)
add_executable(nvidia-cuda-mps-control mps_control.c)
target_link_libraries(simjob PRIVATE sim_core)
target_link_libraries(nvidia-cuda-mps-control PRIVATE sim_core)

add_custom_target(stand_in DEPENDS sim_nvml sim_nvml_minimal sim_nvml_v3 sim_cuda simjob
                                   nvidia-cuda-mps-control)
