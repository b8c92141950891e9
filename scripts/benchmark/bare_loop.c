/* What the kernel harness is measured against, for the kernels of fuzz/examples/small_kernels.c.
 * With -DRECORD it is a plugin that prints the shape of each backward call. Without, it is a libFuzzer target
 * that makes one forward and one backward call of $KERNEL for each input, on the shapes in the file $SHAPES
 * in turn. */
#include <stdio.h>
#include <stdlib.h>

#define gradcheck_get_plugin measured_plugin
#include "../../fuzz/examples/small_kernels.c"
#undef gradcheck_get_plugin

static const gradcheck_kernel* measured(void) {
  const gradcheck_kernel* kernel = measured_plugin()->kernels;
  while (strcmp(kernel->name, getenv("KERNEL")) != 0) ++kernel;
  return kernel;
}

#ifdef RECORD
static int record(gradcheck_call* call) {
  printf("%d %ld %ld\n", call->input_count, (long)call->inputs[0].shape[0], (long)call->inputs[0].shape[1]);
  return measured()->backward(call);
}

const gradcheck_plugin* gradcheck_get_plugin(void) {
  static gradcheck_kernel kernel;
  static const gradcheck_plugin plugin = {GRADCHECK_ABI_VERSION, NULL, &kernel, 1};
  kernel = *measured();
  kernel.backward = record;
  return &plugin;
}
#else
/* Only the kernels are instrumented, as under the harness. */
__attribute__((no_sanitize("address", "undefined", "coverage"))) static gradcheck_tensor tensor(
    long rows, long columns, int is_input) {
  gradcheck_tensor made = {
      "", malloc(rows * columns * sizeof(REAL)), DTYPE, 2, {rows, columns}, rows * columns};
  for (long i = 0; is_input && i < made.size; ++i) ((REAL*)made.data)[i] = (REAL)(i % 37) / 16;
  return made;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static FILE* shapes;
  static const gradcheck_kernel* kernel;
  if (!shapes) shapes = fopen(getenv("SHAPES"), "r"), kernel = measured();
  int count;
  long rows, columns;
  while (fscanf(shapes, "%d %ld %ld", &count, &rows, &columns) != 3) rewind(shapes);
  gradcheck_tensor inputs[2], grads[2], y = tensor(rows, columns, 0), dy = tensor(rows, columns, 1);
  for (int k = 0; k < count; ++k) inputs[k] = tensor(rows, columns, 1), grads[k] = tensor(rows, columns, 0);
  gradcheck_call call = {inputs, count, NULL, 0, &y, 1, &dy, grads, NULL};
  kernel->forward(&call);
  kernel->backward(&call);
  for (int k = 0; k < count; ++k) free(inputs[k].data), free(grads[k].data);
  free(y.data), free(dy.data);
  return 0;
}
#endif
