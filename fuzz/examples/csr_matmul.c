/* A CSR matrix times a dense one, csr_matmul(rowptr[m+1], col[nnz], val[nnz], b[k, n]) -> [m, n], for the
 * family in csr_matmul.json. It is right as it stands; -DFAULT=column_off_by_one, for example, plants a
 * fault. */
#include <gradcheck_plugin.h>

enum fault {
  none,
  column_off_by_one,
  offsets_may_fall,
  only_last_offset_checked,
  backward_unchecked,
  dropped_tail,  /* after a vector loop */
  narrow_column, /* 16 bits, in the backward pass */
  square_stride  /* k for n, which shows only if they differ */
};

#ifndef FAULT
#define FAULT none
#endif

enum { ROWPTR, COL, VAL, B };

static int planted(enum fault fault) { return fault == FAULT; }

static int describe(gradcheck_call* call) {
  const gradcheck_tensor* in = call->inputs;
  if (in[ROWPTR].size < 1 || in[COL].size != in[VAL].size || in[B].rank != 2)
    return gradcheck_reject(call, "the shapes do not fit together");
  call->outputs[0] = in[B];
  call->outputs[0].shape[0] = in[ROWPTR].size - 1;
  return GRADCHECK_OK;
}

static int indices_are_valid(const gradcheck_tensor* in) {
  const int32_t *rowptr = in[ROWPTR].data, *col = in[COL].data;
  const int64_t last = in[ROWPTR].size - 1;
  for (int64_t i = planted(only_last_offset_checked) ? last : 0; i <= last; ++i) {
    if (rowptr[i] < 0 || rowptr[i] > in[COL].size) return 0;
    if (i > 0 && rowptr[i] < rowptr[i - 1] && !planted(offsets_may_fall)) return 0;
  }
  for (int64_t p = 0; p < in[COL].size; ++p) {
    if (col[p] < 0 || col[p] >= in[B].shape[0] + planted(column_off_by_one)) return 0;
  }
  return 1;
}

static int forward(gradcheck_call* call) {
  const gradcheck_tensor* in = call->inputs;
  if (!indices_are_valid(in)) return gradcheck_reject(call, "an index or an offset is out of range");
  const int32_t *rowptr = in[ROWPTR].data, *col = in[COL].data;
  const double *val = in[VAL].data, *b = in[B].data;
  const int64_t n = in[B].shape[1];
  double* y = call->outputs[0].data;

  memset(y, 0, sizeof(double) * call->outputs[0].size);
  for (int64_t i = 0; i + 1 < in[ROWPTR].size; ++i) {
    for (int64_t p = rowptr[i]; p < rowptr[i + 1]; ++p) {
      for (int64_t j = 0; j < n; ++j) y[i * n + j] += val[p] * b[col[p] * n + j];
    }
  }
  return GRADCHECK_OK;
}

static int backward(gradcheck_call* call) {
  const gradcheck_tensor* in = call->inputs;
  if (!planted(backward_unchecked) && !indices_are_valid(in))
    return gradcheck_reject(call, "an index or an offset is out of range");
  const int32_t *rowptr = in[ROWPTR].data, *col = in[COL].data;
  const double *val = in[VAL].data, *b = in[B].data, *dy = call->dys[0].data;
  const int64_t k = in[B].shape[0], n = in[B].shape[1];
  const int64_t summed = planted(dropped_tail) && n > 8 ? n / 8 * 8 : n;
  const int64_t stride = planted(square_stride) && k < n ? k : n;
  double *dval = call->grads[VAL].data, *db = call->grads[B].data;

  if (dval) memset(dval, 0, sizeof(double) * in[VAL].size);
  if (db) memset(db, 0, sizeof(double) * in[B].size);
  for (int64_t i = 0; i + 1 < in[ROWPTR].size; ++i) {
    for (int64_t p = rowptr[i]; p < rowptr[i + 1]; ++p) {
      const int64_t row = planted(narrow_column) ? (uint16_t)col[p] : col[p];
      for (int64_t j = 0; dval && j < summed; ++j) dval[p] += dy[i * n + j] * b[row * n + j];
      for (int64_t j = 0; db && j < n; ++j) db[row * stride + j] += val[p] * dy[i * n + j];
    }
  }
  return GRADCHECK_OK;
}

static const gradcheck_kernel kernels[] = {
    {"csr_matmul", forward, backward, GRADCHECK_FLOAT64 | GRADCHECK_INT32, GRADCHECK_INDEX_REJECT, describe}};

GRADCHECK_PLUGIN(kernels)
