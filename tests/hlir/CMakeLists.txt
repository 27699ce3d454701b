cinn_like_test(hlir_test hlir)
