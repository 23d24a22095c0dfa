# Every build compiles the targets. One made by clang with -DGPULEASE_SANITIZE=fuzzer-no-link,...
# links them too, as tests/test_fuzz.py does.
file(GLOB sources CONFIGURE_DEPENDS fuzz_*.c)
if(NOT GPULEASE_SANITIZE MATCHES fuzzer)
  add_library(fuzzers OBJECT ${sources})
  target_link_libraries(fuzzers PRIVATE site deps_headers)
  return()
endif()

set(readers hook/allocations.c hook/restoring.c hook/gate.c hook/activity.c job/servers.c job/unwrap.c
            batch/effects.c batch/grid.c batch/list.c batch/outline.c batch/script.c batch/words.c)
list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_library(fuzzed STATIC ${readers})
target_link_libraries(fuzzed PRIVATE gpulease_objects PUBLIC deps_static)
add_custom_target(fuzzers)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE site fuzzed)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
