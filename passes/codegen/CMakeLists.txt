set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device.cuh)
file(READ device.cuh prelude)
file(CONFIGURE OUTPUT device.inc CONTENT [[R"cuda(@prelude@)cuda"]] @ONLY)

cinn_like_library(passes_codegen passes_lower)
