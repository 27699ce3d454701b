cinn_like_library(runtime_cpu hlir runtime)
target_link_libraries(runtime_cpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
