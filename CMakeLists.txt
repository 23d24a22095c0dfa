cmake_minimum_required(VERSION 3.20...3.25)
project(gpulease VERSION 0.2.0 LANGUAGES C
        DESCRIPTION "A GPU of your own, or a fair share of one, on a shared machine")

include(GNUInstallDirs)
option(BUILD_TESTING "Build the tests, the stand-in driver and the benchmarks" ON)
option(GPULEASE_WERROR "Treat warnings as errors" OFF)
set(GPULEASE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)

# Before our own warnings are turned on.
include(cmake/Dependencies.cmake)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wmissing-prototypes -Wno-missing-field-initializers
                    $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>
                    $<$<BOOL:${GPULEASE_WERROR}>:-Werror>)
# The command, the library and the hook are made of the same objects, and each keeps what it uses.
add_compile_options(-ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
if(GPULEASE_SANITIZE)
  add_compile_options(-fsanitize=${GPULEASE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${GPULEASE_SANITIZE})
endif()

add_subdirectory(src)
add_subdirectory(man)
include(cmake/Install.cmake)

if(BUILD_TESTING)
  enable_testing()
  foreach(part tests/sim tests/unit tests/programs tests/proof examples bench)
    add_subdirectory(${part})
  endforeach()
endif()
