cinn_like_library(passes_group hlir)
