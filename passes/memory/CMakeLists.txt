cinn_like_library(passes_memory passes_fusion absl::span)
