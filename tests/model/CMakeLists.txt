# A machine in memory that the rules run, for the unit tests and the simulation.
add_library(site STATIC site.c yield.c)
target_include_directories(site PUBLIC .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)

add_executable(simulate simulate.c audit.c tally.c)
add_executable(time_placement time_placement.c)
foreach(target simulate time_placement)
  target_link_libraries(${target} PRIVATE site gpulease_objects deps_static)
endforeach()
set_target_properties(simulate time_placement PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME simulate COMMAND simulate)
