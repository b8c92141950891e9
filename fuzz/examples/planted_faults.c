/* scatter_nd with one planted fault, chosen at compile time: -DFAULT=narrowed_index, for example. */
#include <gradcheck_plugin.h>

enum fault {
  none,
  off_by_one, /* <= for < */
  negative_unchecked,
  narrowed_index, /* int64 to int32 */
  flat_offset_only,
  backward_unchecked,
  repeats_overwrite,
  output_not_zeroed,
  wrong_tail, /* after a vector loop */
  empty_axis_division,
  hang,
  /* These need more than the usual shapes. */
  rank_four_scratch,
  narrow_repeat_count, /* 8 bits */
  narrow_offset        /* 16 bits */
};

#ifndef FAULT
#define FAULT none
#endif

static int planted(enum fault fault) { return fault == FAULT; }

/* The row that tuple k names. Returns 0 if it is out of range. */
static int find_row(const gradcheck_call* call, int64_t k, int64_t rows, int checks, int64_t* row) {
  const gradcheck_tensor* indices = &call->inputs[0];
  const int64_t depth = indices->shape[indices->rank - 1];
  uint64_t offset = 0;
  for (int64_t axis = 0; axis < depth; ++axis) {
    const int64_t size = call->outputs[0].shape[axis];
    int64_t index = ((const int64_t*)indices->data)[k * depth + axis];
    if (planted(narrowed_index)) index = (int32_t)index;
    const int too_small = index < 0 && !planted(negative_unchecked);
    const int too_large = planted(off_by_one) ? index > size : index >= size;
    if (checks && !planted(flat_offset_only) && (too_small || too_large)) return 0;
    offset = offset * size + index;
  }
  *row = planted(narrow_offset) && offset < (uint64_t)rows ? (uint16_t)offset : (int64_t)offset;
  return !planted(flat_offset_only) || offset < (uint64_t)rows;
}

static void add_row(double* to, const double* from, int64_t width) {
  int64_t j = 0;
  for (; j + 8 <= width; j += 8) {
    for (int lane = 0; lane < 8; ++lane) to[j + lane] += from[j + lane];
  }
  if (planted(wrong_tail) && j > 0) ++j;
  for (volatile int64_t at = j; at < width; at += planted(hang) && j > 0 ? 0 : 1) {
    to[at] = (planted(repeats_overwrite) ? 0 : to[at]) + from[at];
  }
}

static int scatter_rows(gradcheck_call* call, double* updates, double* y, int backward) {
  const gradcheck_tensor* indices = &call->inputs[0];
  const gradcheck_tensor* result = &call->outputs[0];
  const int64_t depth = indices->shape[indices->rank - 1];
  int64_t rows = 1;
  int64_t width = 1;
  int64_t scratch[4];
  int64_t all_sizes[GRADCHECK_MAX_RANK];
  int64_t* sizes = planted(rank_four_scratch) ? scratch : all_sizes;
  memcpy(sizes, result->shape, sizeof(int64_t) * result->rank);
  for (int axis = 0; axis < result->rank; ++axis) *(axis < depth ? &rows : &width) *= sizes[axis];
  if (planted(empty_axis_division)) width = result->size / rows;

  if (backward) memset(updates, 0, sizeof(double) * call->inputs[1].size);
  if (!backward && !planted(output_not_zeroed)) memset(y, 0, sizeof(double) * result->size);
  uint8_t hits_on_row_zero = 0;
  for (int64_t k = 0; k * depth < indices->size; ++k) {
    int64_t row = 0;
    if (!find_row(call, k, rows, !(backward && planted(backward_unchecked)), &row)) {
      return gradcheck_reject(call, "an index is out of range");
    }
    /* The first update of a row replaces it, and a count of 0 is taken to mean the first. */
    if (planted(narrow_repeat_count) && !backward && row == 0 && hits_on_row_zero++ == 0)
      memset(y, 0, sizeof(double) * width);
    add_row(backward ? updates + k * width : y + row * width,
            backward ? y + row * width : updates + k * width, width);
  }
  return GRADCHECK_OK;
}

static int scatter(gradcheck_call* call) {
  return scatter_rows(call, call->inputs[1].data, call->outputs[0].data, 0);
}
static int scatter_backward(gradcheck_call* call) {
  return scatter_rows(call, call->grads[1].data, call->dys[0].data, 1);
}

static const gradcheck_kernel kernels[] = {
    {"scatter_nd", scatter, scatter_backward, GRADCHECK_FLOAT64 | GRADCHECK_INT64, GRADCHECK_INDEX_REJECT,
     NULL},
};

GRADCHECK_PLUGIN(kernels)
