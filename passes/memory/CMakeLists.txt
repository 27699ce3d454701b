cinn_like_library(passes_memory absl::span)
