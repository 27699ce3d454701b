foreach(header device ordering tensor_cores)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS print/${header}.cuh)
  file(READ print/${header}.cuh text)
  file(CONFIGURE OUTPUT print/${header}.inc CONTENT [[R"cuda(@text@)cuda"]] @ONLY)
endforeach()

cinn_like_library(passes_cuda passes passes_analysis passes_cuda_dots passes_kernel)
