set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
foreach(name repeat stamp wrapper lease_loop)
  add_executable(bench-${name} ${name}.c)
endforeach()
target_link_libraries(bench-lease_loop PRIVATE gpulease)

# gpu_hook.py builds this where it runs; here it is only compiled.
add_library(hook_switch OBJECT hook_switch.c)
target_link_libraries(hook_switch PRIVATE gpulease_objects)
