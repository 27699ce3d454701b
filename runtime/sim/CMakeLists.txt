cinn_like_library(runtime_sim hlir Threads::Threads)
# The loops over a warp's lanes must vectorize, and signed integers wrap as they do in PTX.
target_compile_options(runtime_sim PRIVATE -O3 -fno-math-errno -fno-trapping-math -fwrapv)
