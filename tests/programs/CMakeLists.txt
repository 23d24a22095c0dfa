# Small programs through which pytest drives the C library.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX requeuer)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE gpulease Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

# It calls what the library does not export.
add_executable(requeuer requeuer.c)
target_link_libraries(requeuer PRIVATE gpulease_objects deps_static)
