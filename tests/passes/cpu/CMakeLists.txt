cinn_like_test(cpu_prelude_test hlir)

# Compiles the prelude of CPU kernels with a kernel's options, as the function Probe<NAME>.
function(add_probes name lanes)
  add_library(probes_${name} OBJECT probes.cc)
  target_compile_definitions(probes_${name} PRIVATE CINN_LIKE_LANES=${lanes}
                                                    CINN_LIKE_PROBES=Probe${name})
  target_compile_options(probes_${name} PRIVATE -O2 -fno-math-errno -fno-strict-aliasing ${ARGN})
  target_link_libraries(cpu_prelude_test PRIVATE probes_${name})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_probes(Sse2 4 -march=x86-64)
  add_probes(Avx2 8 -march=x86-64-v3)
  add_probes(Avx512 16 -march=x86-64-v4)
else()
  add_probes(Neon 4)
endif()
