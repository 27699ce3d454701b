cinn_like_library(passes_graph hlir hlir_reference absl::hash)
