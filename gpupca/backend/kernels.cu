// kernel_source.py defines the types In and Out. No kernel uses atomics, so results repeat bit for bit.

typedef long long Size;

__device__ inline Size thread_number() { return (Size)blockIdx.x * blockDim.x + threadIdx.x; }

// (value - shift[at]) * scale[at]. Either array may be null.
__device__ inline Out converted(double value, const double* shift, const double* scale, Size at) {
    if (shift) value -= shift[at];
    if (scale) value *= scale[at];
#ifdef OUT_IS_HALF
    return __float2half((float)value);
#else
    return (Out)value;
#endif
}

// A dense block, shifted and scaled by column or by row.
extern "C" __global__ void convert(
    const In* block, Size row_stride, Size column_stride, Size n_rows, Size n_columns, const double* shift,
    const double* scale, Size by_row, Out* out, Size out_stride) {
    for (Size entry = thread_number(); entry < n_rows * n_columns; entry += (Size)gridDim.x * blockDim.x) {
        Size row = entry / n_columns, column = entry - row * n_columns;
        out[row * out_stride + column] =
            converted(block[row * row_stride + column * column_stride], shift, scale, by_row ? row : column);
    }
}

// The same from sparse rows, with one thread block a row. If zeros differ by column, `zeros` holds them.
extern "C" __global__ void densify(
    const In* data, const int* indices, const int* indptr, Size n_columns, const Out* zeros,
    const double* shift, const double* scale, Size by_row, Out* out, Size out_stride) {
    Size row = blockIdx.x;
    out += row * out_stride;
    Out zero = converted(0, shift, scale, by_row ? row : 0);
    for (Size column = threadIdx.x; column < n_columns; column += blockDim.x)
        out[column] = zeros ? zeros[column] : zero;
    __syncthreads();
    for (Size at = indptr[row] + threadIdx.x; at < indptr[row + 1]; at += blockDim.x)
        out[indices[at]] = converted(data[at], shift, scale, by_row ? row : indices[at]);
}

// Column moments start as sums over every few rows: of deviations from the first row, which are too small
// to cancel, of their squares, and of the number of values seen. `factors` scales the rows and may be null.
struct Deviations { double sum, squares, count; };

__device__ inline void add_deviation(Deviations& total, double value, double first, const double* factors,
                                     Size row) {
    double deviation = factors ? value * factors[row] - first * factors[0] : value - first;
    total.sum += deviation;
    total.squares += deviation * deviation;
    total.count += 1;
}

extern "C" __global__ void dense_deviations(
    const In* block, Size row_stride, Size column_stride, Size n_rows, Size n_columns, const double* first,
    const double* factors, Size n_parts, Deviations* parts) {
    Size part = thread_number() / n_columns, column = thread_number() % n_columns;
    if (part >= n_parts) return;
    Deviations total = {0, 0, 0};
    for (Size row = part; row < n_rows; row += n_parts)
        add_deviation(total, block[row * row_stride + column * column_stride], first[column], factors, row);
    parts[thread_number()] = total;
}

// One thread block a part, a row at a time. A row names no column twice, so its threads never meet.
extern "C" __global__ void sparse_deviations(
    const In* data, const int* indices, const int* indptr, Size n_rows, Size n_columns, const double* first,
    const double* factors, Deviations* parts) {
    parts += blockIdx.x * n_columns;
    for (Size row = blockIdx.x; row < n_rows; row += gridDim.x) {
        for (Size at = indptr[row] + threadIdx.x; at < indptr[row + 1]; at += blockDim.x)
            add_deviation(parts[indices[at]], data[at], first[indices[at]], factors, row);
        __syncthreads();
    }
}

// Each column's mean and its squares about that mean. The values that were not seen are zeros.
extern "C" __global__ void column_moments(
    const Deviations* parts, Size n_parts, Size n_rows, Size n_columns, const double* first,
    const double* factors, double* mean, double* squares) {
    Size column = thread_number();
    if (column >= n_columns) return;
    double sum = 0, square = 0, zeros = n_rows, origin = first[column] * (factors ? factors[0] : 1);
    for (Size part = 0; part < n_parts; part++) {
        Deviations seen = parts[part * n_columns + column];
        sum += seen.sum;
        square += seen.squares;
        zeros -= seen.count;
    }
    sum -= zeros * origin;
    square += zeros * origin * origin - sum * sum / n_rows;
    mean[column] = origin + sum / n_rows;
    squares[column] = square < 0 ? 0 : square;  // NaN stays NaN
}

// The kernels below give each sparse row to a warp, whose threads take a run of its values each.
const int WARP = 32;
struct Run { Size row, start, stop; };

__device__ inline Run own_run(const int* indptr, const int* rows, Size n_rows) {
    Size row = thread_number() / WARP, lane = thread_number() % WARP;
    if (row >= n_rows) return {-1, 0, 0};
    Size source = rows ? rows[row] : row, first = indptr[source], length = indptr[source + 1] - first;
    return {row, first + length * lane / WARP, first + length * (lane + 1) / WARP};
}

extern "C" __global__ void sum_runs(
    const In* data, const int* indptr, Size n_rows, double* sums) {
    Run run = own_run(indptr, nullptr, n_rows);
    double sum = 0;
    for (Size at = run.start; at < run.stop; at++) sum += data[at];
    if (run.row >= 0) sums[thread_number()] = sum;
}

extern "C" __global__ void repeat_by_row(
    const In* per_row, const int* indptr, Size n_rows, In* out) {
    Run run = own_run(indptr, nullptr, n_rows);
    for (Size at = run.start; at < run.stop; at++) out[at] = per_row[run.row];
}

// Sets `fault` unless the indices are in range and rise within each row.
extern "C" __global__ void check_indices(
    const int* indices, const int* indptr, Size n_rows, Size n_columns, int* fault) {
    Run run = own_run(indptr, nullptr, n_rows);
    for (Size at = run.start; at < run.stop; at++)
        if (indices[at] <= (at > indptr[run.row] ? indices[at - 1] : -1) || indices[at] >= n_columns) *fault = 1;
}

// Selecting keeps `rows`, and the columns whose `renumbering` is not negative. Null keeps all.
extern "C" __global__ void count_selected(
    const int* indices, const int* indptr, const int* rows, Size n_rows, const int* renumbering, int* counts)
    {
    Run run = own_run(indptr, rows, n_rows);
    int count = 0;
    for (Size at = run.start; at < run.stop; at++) count += !renumbering || renumbering[indices[at]] >= 0;
    if (run.row >= 0) counts[thread_number() + 1] = count;
}

extern "C" __global__ void copy_selected(
    const In* data, const int* indices, const int* indptr, const int* rows, Size n_rows,
    const int* renumbering, const int* starts, In* out_data, int* out_indices) {
    Run run = own_run(indptr, rows, n_rows);
    if (run.row < 0) return;
    Size to = starts[thread_number()];
    for (Size at = run.start; at < run.stop; at++) {
        int column = renumbering ? renumbering[indices[at]] : indices[at];
        if (column < 0) continue;
        out_data[to] = data[at];
        out_indices[to++] = column;
    }
}
