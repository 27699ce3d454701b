# One internal shared library holds every folder, for the command line and the end-to-end tests.
set(folders hlir hlir_readers hlir_reference passes passes_analysis passes_cpu passes_cpu_dots
            passes_cuda passes_cuda_dots passes_fusion passes_graph passes_group passes_kernel
            passes_memory proto_graph proto_program proto_report runtime runtime_cpu runtime_cuda
            runtime_sim)
cinn_like_sources(sources)
add_library(cinn_like SHARED ${sources})
foreach(folder IN LISTS folders)
  target_sources(cinn_like PRIVATE $<TARGET_OBJECTS:${folder}>)
endforeach()
target_link_libraries(cinn_like
  PRIVATE ${folders}
  PUBLIC absl::flat_hash_map absl::status absl::statusor absl::str_format absl::strings
         PkgConfig::glog protobuf::libprotobuf)
# It is installed only for the command line. Users link the library of api/.
set_target_properties(cinn_like PROPERTIES OUTPUT_NAME cinn_like_internal)
install(TARGETS cinn_like)
