cinn_like_library(hlir_reference hlir Threads::Threads)
target_compile_options(hlir_reference PRIVATE -O3)
