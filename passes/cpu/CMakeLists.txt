# A kernel for the CPU starts with these, in this order, without their includes of each other.
set(prelude "")
foreach(header ../../runtime/cpu/kernel_abi.h print/vector.h print/scalar_ops.h print/vector_math.h
               print/multiply_tile.h print/sort_keys.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX REPLACE "#include \"[^\n]*\n" "" text "${text}")
  string(APPEND prelude "${text}")
endforeach()
file(CONFIGURE OUTPUT print/prelude.inc CONTENT [[R"prelude(@prelude@)prelude"]] @ONLY)

cinn_like_library(passes_cpu passes passes_analysis passes_cpu_dots passes_kernel)
