foreach(header device tensor_cores)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header}.cuh)
  file(READ ${header}.cuh text)
  file(CONFIGURE OUTPUT ${header}.inc CONTENT [[R"cuda(@text@)cuda"]] @ONLY)
endforeach()

cinn_like_library(passes_codegen passes_lower)
