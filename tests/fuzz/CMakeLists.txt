add_library(fuzzed_readers STATIC readers.cc message_mutator.cc)
target_link_libraries(fuzzed_readers PUBLIC hlir_readers runtime runtime_sim PkgConfig::xxhash)

add_executable(replay_inputs replay.cc)
target_link_libraries(replay_inputs PRIVATE fuzzed_readers)

# Every build compiles it, and so lints it. Only one with libFuzzer can link it.
add_library(fuzz_entry_points OBJECT fuzz_reader.cc)
target_link_libraries(fuzz_entry_points PUBLIC fuzzed_readers)
if(CINN_LIKE_SANITIZE STREQUAL "address")
  add_executable(fuzz_reader)
  target_link_libraries(fuzz_reader PRIVATE fuzz_entry_points)
  target_link_options(fuzz_reader PRIVATE -fsanitize=fuzzer)
endif()
