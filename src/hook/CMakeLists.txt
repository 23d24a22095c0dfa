# The library that CUDA loads into a job. It carries its own copy of the library's code, so that it
# loads wherever the command does. lease/hook_setup.c says where it is looked for.
file(GLOB hook_sources CONFIGURE_DEPENDS *.c)
list(FILTER hook_sources EXCLUDE REGEX resumer_main)

# resumer_process.c carries this program within it.
add_executable(gpu-resumer resumer_main.c)
target_link_libraries(gpu-resumer PRIVATE gpulease_objects deps_static)
target_link_options(gpu-resumer PRIVATE -s)
set_target_properties(gpu-resumer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set_source_files_properties(resumer_process.c PROPERTIES OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/gpu-resumer
                            COMPILE_DEFINITIONS RESUMER_PROGRAM="${CMAKE_CURRENT_BINARY_DIR}/gpu-resumer")

add_library(gpulease_hook MODULE ${hook_sources} ../job/late_link.c ../job/say.c)
target_link_libraries(gpulease_hook PRIVATE gpulease_objects deps_shared)
add_dependencies(gpulease_hook gpu-resumer)
target_link_options(gpulease_hook PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/hook.map
                    LINKER:-z,nodelete)
set_target_properties(gpulease_hook PROPERTIES PREFIX "" OUTPUT_NAME hook
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/gpulease
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/hook.map)
