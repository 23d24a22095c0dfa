# Small programs through which pytest drives the C library.
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE gpulease Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
