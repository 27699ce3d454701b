cinn_like_library(runtime_cpu hlir runtime)
target_link_libraries(runtime_cpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# It is for x86 alone. Without it, kernels multiply by their own code.
pkg_check_modules(libxsmm IMPORTED_TARGET libxsmmnoblas)
if(libxsmm_FOUND)
  # The stand-ins for a BLAS, which it never calls here, must follow it.
  target_link_libraries(runtime_cpu PRIVATE xsmm PkgConfig::libxsmm)
  set_source_files_properties(matmul.cc PROPERTIES COMPILE_DEFINITIONS CINN_LIKE_HAS_LIBXSMM)
endif()
