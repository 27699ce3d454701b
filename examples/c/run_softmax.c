/* Runs a compiled softmax.pbtxt on two rows in host memory.
 *
 *     cinn_like compile softmax.pbtxt --target=sm_90,cpu --output=softmax.cinn
 *     run_softmax softmax.cinn [--device=cpu]
 */
#include <cinn_like/cinn_like.h>
#include <stdio.h>
#include <stdlib.h>

static void check(cinn_like_status status) {
  if (status == CINN_LIKE_OK) return;
  fprintf(stderr, "run_softmax: %s\n", cinn_like_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: run_softmax FILE.cinn [FLAG...]\n");
    return 1;
  }
  cinn_like_program* program;
  cinn_like_session* session;
  check(cinn_like_load(argv[1], &program));
  check(cinn_like_session_create(program, (const char* const*)argv + 2, &session));

  float x[2][4] = {{0, 0, 0, 0}, {1, 2, 3, 4}};
  int64_t x_shape[] = {2, 4}, y_shape[2];
  const cinn_like_tensor input = {.data = x,
                                  .device = {CINN_LIKE_CPU, 0},
                                  .ndim = 2,
                                  .dtype = {CINN_LIKE_FLOAT, 32, 1},
                                  .shape = x_shape};
  cinn_like_tensor output = {.device = {CINN_LIKE_CPU, 0}, .ndim = 2, .shape = y_shape};
  check(cinn_like_output_shapes(session, &input, 1, &output, 1));
  float* y = calloc(y_shape[0] * y_shape[1], output.dtype.bits / 8);
  output.data = y;
  check(cinn_like_run(session, &input, 1, &output, 1, NULL));

  printf("%s =", cinn_like_output(program, 0)->name);
  for (int64_t i = 0; i < y_shape[0] * y_shape[1]; ++i) printf(" %.4f", y[i]);
  printf("\n");

  free(y);
  cinn_like_session_free(session);
  cinn_like_program_free(program);
  return 0;
}
