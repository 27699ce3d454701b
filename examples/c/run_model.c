/* Runs any .cinn file on tensors in raw files, with nothing but the runtime library.
 *
 *     run_model model.cinn ids.bin:2x8 mask.bin:2x8 [then ids.bin:2x1 mask.bin:2x9]...
 *
 * Each word is an input's file and its shape. Inputs that are left out start as zeros. An output
 * named "new X" is the input X of the next run, and takes its memory if it may. Output I of run R goes to
 * output_R_I.bin.
 */
#include <cinn_like/cinn_like.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMostAxes = 32 };

static void require(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "run_model: %s\n", message);
  exit(1);
}

static void check(cinn_like_status status) { require(status == CINN_LIKE_OK, cinn_like_last_error()); }

static size_t bytes_of(const cinn_like_tensor* tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static void allocate(cinn_like_tensor* tensor) {
  tensor->data = calloc(bytes_of(tensor) + 1, 1);
  require(tensor->data != NULL, "out of memory");
}

/* One for each spec, with room for its shape and no data. */
static cinn_like_tensor* describe(const cinn_like_program* program, int count,
                                  const cinn_like_spec* (*spec_of)(const cinn_like_program*, int32_t)) {
  cinn_like_tensor* tensors = calloc(count + 1, sizeof(cinn_like_tensor));
  require(tensors != NULL, "out of memory");
  for (int i = 0; i < count; ++i) {
    const cinn_like_spec* spec = spec_of(program, i);
    tensors[i] = (cinn_like_tensor){.device = {CINN_LIKE_CPU, 0}, .ndim = spec->ndim, .dtype = spec->dtype,
                                    .shape = calloc(kMostAxes, sizeof(int64_t))};
    require(tensors[i].shape != NULL, "out of memory");
    for (int axis = 0; axis < spec->ndim; ++axis) tensors[i].shape[axis] = spec->shape[axis];
  }
  return tensors;
}

static void read_input(char* word, cinn_like_tensor* tensor) {
  char* next = strrchr(word, ':');
  require(next != NULL, "an input is FILE:SHAPE");
  *next = '\0';
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    require(axis == 0 || *next == 'x', "a shape has too few axes");
    tensor->shape[axis] = strtol(next + 1, &next, 10);
    require(tensor->shape[axis] >= 0, "an extent is negative");
  }
  require(*next == '\0', "a shape has too many axes");
  free(tensor->data);
  allocate(tensor);
  FILE* file = fopen(word, "rb");
  require(file != NULL && fread(tensor->data, 1, bytes_of(tensor) + 1, file) == bytes_of(tensor),
          "a file is missing, or does not have the size of its shape");
  fclose(file);
}

static void write_output(int run, int index, const cinn_like_tensor* tensor) {
  char name[64];
  snprintf(name, sizeof(name), "output_%d_%d.bin", run, index);
  FILE* file = fopen(name, "wb");
  require(file != NULL && fwrite(tensor->data, 1, bytes_of(tensor), file) == bytes_of(tensor) && fclose(file) == 0,
          "cannot write an output");
}

/* Hands on the state that a run has not updated in place. */
static void carry_over(const cinn_like_program* program, int index, const cinn_like_tensor* output,
                       const cinn_like_tensor* inputs) {
  const char* name = cinn_like_output(program, index)->name;
  for (int i = 0; i < cinn_like_input_count(program); ++i) {
    if (strncmp(name, "new ", 4) == 0 && strcmp(name + 4, cinn_like_input(program, i)->name) == 0 &&
        output->data != inputs[i].data && bytes_of(output) == bytes_of(&inputs[i]))
      memcpy(inputs[i].data, output->data, bytes_of(output));
  }
}

int main(int argc, char** argv) {
  require(argc > 1, "usage: run_model FILE.cinn FILE:SHAPE... [then FILE:SHAPE...]...");
  cinn_like_program* program;
  cinn_like_session* session;
  check(cinn_like_load(argv[1], &program));
  check(cinn_like_session_create(program, NULL, &session));
  const int input_count = cinn_like_input_count(program);
  const int output_count = cinn_like_output_count(program);
  cinn_like_tensor* inputs = describe(program, input_count, cinn_like_input);
  cinn_like_tensor* outputs = describe(program, output_count, cinn_like_output);

  for (int run = 0, word = 2; run == 0 || word < argc; ++run, ++word) {
    for (int i = 0; i < input_count; ++i) {
      if (word < argc && strcmp(argv[word], "then") != 0) read_input(argv[word++], &inputs[i]);
      for (int axis = 0; axis < inputs[i].ndim; ++axis)
        require(inputs[i].shape[axis] >= 0, "an input with an open dimension cannot be left out");
      if (inputs[i].data == NULL) allocate(&inputs[i]);
    }
    require(word >= argc || strcmp(argv[word], "then") == 0, "there are too many inputs");
    check(cinn_like_output_shapes(session, inputs, input_count, outputs, output_count));
    for (int i = 0; i < output_count; ++i) {
      const int taken = cinn_like_output(program, i)->in_place_of;
      if (taken >= 0) {
        outputs[i].data = inputs[taken].data;
      } else {
        free(outputs[i].data);
        allocate(&outputs[i]);
      }
    }
    check(cinn_like_run(session, inputs, input_count, outputs, output_count, NULL));
    for (int i = 0; i < output_count; ++i) {
      write_output(run, i, &outputs[i]);
      carry_over(program, i, &outputs[i], inputs);
    }
  }
  cinn_like_session_free(session);
  cinn_like_program_free(program);
  return 0;
}
