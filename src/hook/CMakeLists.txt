# The library that CUDA loads into a job. It carries its own copy of the library's code, so that it
# loads wherever the command does. lease/hook_setup.c says where it is looked for.
file(GLOB hook_sources CONFIGURE_DEPENDS *.c)
list(FILTER hook_sources EXCLUDE REGEX helper_main)

# helper.c carries this program within it.
add_executable(gpu-helper helper_main.c)
target_link_libraries(gpu-helper PRIVATE gpulease_objects deps_static)
target_link_options(gpu-helper PRIVATE -s)
set_target_properties(gpu-helper PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set_source_files_properties(helper.c PROPERTIES OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/gpu-helper
                            COMPILE_DEFINITIONS HELPER_PROGRAM="${CMAKE_CURRENT_BINARY_DIR}/gpu-helper")

add_library(gpulease_hook MODULE ${hook_sources} ../job/late_link.c ../job/say.c)
target_link_libraries(gpulease_hook PRIVATE gpulease_objects deps_shared)
add_dependencies(gpulease_hook gpu-helper)
target_link_options(gpulease_hook PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/hook.map
                    LINKER:-z,nodelete)
set_target_properties(gpulease_hook PROPERTIES PREFIX "" OUTPUT_NAME hook
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/gpulease
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/hook.map)
