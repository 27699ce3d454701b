foreach(header device tensor_cores)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header}.cuh)
  file(READ ${header}.cuh text)
  file(CONFIGURE OUTPUT ${header}.inc CONTENT [[R"cuda(@text@)cuda"]] @ONLY)
endforeach()

# A kernel for the CPU starts with these, in this order, without their includes of each other.
set(prelude "")
foreach(header ../../runtime/cpu/kernel_abi.h cpu/vector.h cpu/scalar_ops.h cpu/vector_math.h
               cpu/multiply_tile.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX REPLACE "#include \"[^\n]*\n" "" text "${text}")
  string(APPEND prelude "${text}")
endforeach()
file(CONFIGURE OUTPUT cpu_prelude.inc CONTENT [[R"prelude(@prelude@)prelude"]] @ONLY)

cinn_like_library(passes_codegen passes_lower)
