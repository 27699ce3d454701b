// What we use of XLA's foreign function interface, version 0.3, so that a build needs no jaxlib.
// XLA only ever adds fields at the end. jax_test.py holds these to jaxlib's own header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cinn_like::xla {

struct Extension {
  static constexpr int kMetadata = 1;
  size_t size;
  int type;
  Extension* next;
};

// Most structures start with this.
struct Head {
  size_t size;
  Extension* extension;
};

struct Version {
  Head head;
  int major, minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct ErrorRequest {
  static constexpr int kInternal = 13;
  Head head;
  const char* message;
  int code;
};

template <typename Answer>
struct Question {
  Head head;
  void* context;
  Answer answer;
};

struct Api {
  Head head;
  Version version;
  const void* internal;
  void* (*create_error)(ErrorRequest*);
  void* unused[3];
  void* (*get_stream)(Question<void*>*);
  void* also_unused[12];
  void* (*get_device)(Question<int32_t>*);
};

struct Buffer {
  Head head;
  int dtype;
  void* data;
  int64_t rank;
  int64_t* dims;
};

struct Buffers {
  Head head;
  int64_t count;
  int* kinds;
  Buffer** buffers;
};

struct Text {
  const char* data;
  size_t size;
};

struct Attributes {
  static constexpr int kText = 4;
  Head head;
  int64_t count;
  int* kinds;
  Text** names;
  void** values;
};

struct CallFrame {
  Head head;
  const Api* api;
  void* context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

}  // namespace cinn_like::xla
