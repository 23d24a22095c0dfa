# The programs with which the tests in this folder try to break the promises.
find_package(Threads REQUIRED)

# Like the stand-in, these go into or around any program, so they are never instrumented.
add_library(proof_witness SHARED witness.c ../sim/job_log.c)
add_library(proof_lying_locks MODULE lying_locks.c)
add_executable(proof_saboteur saboteur.c calls.c)
foreach(target proof_witness proof_lying_locks proof_saboteur)
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
target_link_libraries(proof_witness PRIVATE sim_core)

foreach(name tenant parent crowd racer)
  add_executable(proof_${name} ${name}.c)
  target_link_libraries(proof_${name} PRIVATE gpulease proof_witness Threads::Threads)
endforeach()

add_executable(proof_forger forger.c)
target_link_libraries(proof_forger PRIVATE gpulease_objects deps_static)
