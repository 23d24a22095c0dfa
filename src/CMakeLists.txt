# Each folder uses only those before it; scripts/check-includes has the order.

# driver/cuda.c carries this program within it. It runs beside any host, so it is never instrumented.
add_executable(cuda_lister driver/cuda_lister.c driver/libcuda.c)
target_include_directories(cuda_lister PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_compile_options(cuda_lister PRIVATE -fno-sanitize=all)
target_link_options(cuda_lister PRIVATE -fno-sanitize=all -s)
target_link_libraries(cuda_lister PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(cuda_lister PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set_source_files_properties(driver/cuda.c PROPERTIES OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/cuda_lister
                            COMPILE_DEFINITIONS CUDA_LISTER="${CMAKE_CURRENT_BINARY_DIR}/cuda_lister")

# Everything behind gpulease.h, compiled once for the libraries, the hook, the command and the tests.
file(GLOB library_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
     base/*.c os/*.c policy/*.c driver/*.c state/*.c lease/*.c lib/*.c rank/*.c detach/*.c)
set(keeper_sources rank/each.c rank/output_mux.c rank/worker.c
                   detach/cancel.c detach/detach.c detach/detached_keeper.c)
list(REMOVE_ITEM library_sources driver/cuda_lister.c ${keeper_sources})
add_library(gpulease_objects OBJECT ${library_sources})
target_include_directories(gpulease_objects PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(gpulease_objects PRIVATE GPULEASE_VERSION="${PROJECT_VERSION}")
set_source_files_properties(lease/hook_setup.c PROPERTIES COMPILE_DEFINITIONS INSTALL_PREFIX="${CMAKE_INSTALL_PREFIX}")
target_link_libraries(gpulease_objects PUBLIC deps_headers)
add_dependencies(gpulease_objects cuda_lister)

# nodelete: the thread that reads the driver may outlive a dlclose.
add_library(gpulease SHARED $<TARGET_OBJECTS:gpulease_objects>)
target_link_libraries(gpulease PRIVATE deps_shared)
target_link_options(gpulease PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/gpulease.map
                    LINKER:-z,nodelete)
set_target_properties(gpulease PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/gpulease.map)

# An archive cannot hide symbols, so its objects are joined into one whose internals are local.
add_custom_command(OUTPUT gpulease.o
  COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:gpulease_objects> ${bundled_archives} -o gpulease.o
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard --keep-global-symbol=gpulease_* gpulease.o
  DEPENDS gpulease_objects $<TARGET_OBJECTS:gpulease_objects> ${bundled_archives}
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(gpulease_static STATIC gpulease.o)
set_target_properties(gpulease_static PROPERTIES OUTPUT_NAME gpulease EXPORT_NAME static LINKER_LANGUAGE C)
target_link_libraries(gpulease_static INTERFACE ${needed_libraries})

foreach(target gpulease gpulease_static)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS job/*.c batch/*.c cli/*.c)
add_library(command_objects OBJECT ${command_sources} ${keeper_sources})
target_link_libraries(command_objects PUBLIC gpulease_objects)
add_executable(gpulease_command)
target_link_libraries(gpulease_command PRIVATE command_objects gpulease_objects deps_static)
# now: a keeper would otherwise look up symbols during a hand-off, and touch the loader's pages again.
target_link_options(gpulease_command PRIVATE LINKER:-z,now)
set_target_properties(gpulease_command PROPERTIES OUTPUT_NAME gpulease)

add_subdirectory(hook)

# All that is installed.
add_custom_target(product DEPENDS gpulease_command gpulease gpulease_static gpulease_hook
                                 manual)
