// kernels.py launches these. Floating-point sums are taken in a fixed order, so results repeat bit for bit.
// An array of values comes with its item size, so that one compilation serves every precision.

#include <cuda_fp16.h>

typedef long long Size;
const int WARP = 32;
const int MOST_THREADS = 1024;  // in a thread block that takes a whole sparse row

__device__ inline Size thread_number() { return (Size)blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline Size smaller(Size a, Size b) { return a < b ? a : b; }

__device__ inline double load(const void* values, Size item_size, Size at) {
    return item_size == 4 ? (double)((const float*)values)[at] : ((const double*)values)[at];
}

__device__ inline void store(void* values, Size item_size, Size at, double value) {
    if (item_size == 2) ((__half*)values)[at] = __float2half((float)value);
    else if (item_size == 4) ((float*)values)[at] = (float)value;
    else ((double*)values)[at] = value;
}

// ---- Dense blocks, shifted and scaled. `out` may be larger than the block, and is 0 beyond it.

// (value - shift[at]) * scale[at]. Either array may be null.
__device__ inline double converted(double value, const double* shift, const double* scale, Size at) {
    if (shift) value -= shift[at];
    if (scale) value *= scale[at];
    return value;
}

// A thread takes a few rows of one column. It loads them all first, so that it waits for memory only once.
const int ROWS_PER_THREAD = 8;

extern "C" __global__ void convert(
    const void* block, Size item_size, Size row_stride, Size column_stride, Size n_rows, Size n_columns,
    const double* shift, const double* scale, Size by_row,
    void* out, Size out_item_size, Size out_rows, Size out_columns) {
    Size first = thread_number() / out_columns * ROWS_PER_THREAD;
    Size column = thread_number() % out_columns;
    double values[ROWS_PER_THREAD];
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        bool inside = first + i < n_rows && column < n_columns;
        values[i] = inside ? load(block, item_size, (first + i) * row_stride + column * column_stride) : 0;
    }
    for (int i = 0; i < ROWS_PER_THREAD; i++)
        if (first + i < n_rows && column < n_columns)
            values[i] = converted(values[i], shift, scale, by_row ? first + i : column);
    for (int i = 0; i < ROWS_PER_THREAD; i++)
        if (first + i < out_rows) store(out, out_item_size, (first + i) * out_columns + column, values[i]);
}

// A thread block makes one row of `out`. `zeros` is what a row of zeros becomes if it is shifted by column.
extern "C" __global__ void densify(
    const void* data, Size item_size, const int* indices, const int* indptr, Size n_rows, Size n_columns,
    const int* zeros, const double* shift, const double* scale, Size by_row,
    char* out, Size out_item_size, Size out_columns) {
    Size row = blockIdx.x;
    out += row * out_columns * out_item_size;
    if (by_row && shift && row < n_rows) {
        double zero = converted(0, shift, scale, row);
        for (Size column = threadIdx.x; column < out_columns; column += blockDim.x)
            store(out, out_item_size, column, column < n_columns ? zero : 0);
    } else {
        for (int word = threadIdx.x; word < out_columns * out_item_size / 4; word += blockDim.x)
            ((int*)out)[word] = zeros && row < n_rows ? zeros[word] : 0;
    }
    if (row >= n_rows) return;
    __syncthreads();
    for (Size at = indptr[row] + threadIdx.x; at < indptr[row + 1]; at += blockDim.x) {
        int column = indices[at];
        store(out, out_item_size, column, converted(load(data, item_size, at), shift, scale, by_row ? row : column));
    }
}

// ---- Column moments. Each part of the rows sums the deviations from the first row, which are too small to
// cancel, their squares, and the number of values seen. `factors` scales the rows and may be null.

struct Deviations { double sum, squares, count; };

__device__ inline void add_deviation(
    Deviations& total, double value, double first, const double* factors, Size row) {
    double deviation = factors ? value * factors[row] - first * factors[0] : value - first;
    total.sum += deviation;
    total.squares += deviation * deviation;
    total.count += 1;
}

extern "C" __global__ void dense_deviations(
    const void* block, Size item_size, Size row_stride, Size column_stride, Size n_rows, Size n_columns,
    const double* first, const double* factors, Size n_parts, Deviations* parts) {
    Size part = thread_number() / n_columns;
    Size column = thread_number() % n_columns;
    if (part >= n_parts) return;
    Deviations total = {0, 0, 0};
    for (Size row = part; row < n_rows; row += n_parts) {
        double value = load(block, item_size, row * row_stride + column * column_stride);
        add_deviation(total, value, first[column], factors, row);
    }
    parts[thread_number()] = total;
}

// A thread block takes a part, a row at a time. A row names no column twice, so its threads never meet.
// Scattered sums are far quicker in shared memory, so they are kept there if the launch provides enough.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) sparse_deviations(
    const void* data, Size item_size, const int* indices, const int* indptr, Size n_rows, Size n_columns,
    const double* first, const double* factors, Deviations* parts, Size shared_bytes) {
    extern __shared__ Deviations shared[];
    Deviations* part = parts + blockIdx.x * n_columns;
    Deviations* sums = shared_bytes ? shared : part;
    for (Size column = threadIdx.x; column < n_columns; column += blockDim.x) sums[column] = {0, 0, 0};
    __syncthreads();
    for (Size row = blockIdx.x; row < n_rows; row += gridDim.x) {
        for (Size at = indptr[row] + threadIdx.x; at < indptr[row + 1]; at += blockDim.x)
            add_deviation(sums[indices[at]], load(data, item_size, at), first[indices[at]], factors, row);
        __syncthreads();
    }
    if (!shared_bytes) return;
    for (Size column = threadIdx.x; column < n_columns; column += blockDim.x) part[column] = sums[column];
}

// Each column's mean and its squares about that mean. The values that were not seen are zeros.
extern "C" __global__ void column_moments(
    const Deviations* parts, Size n_parts, Size n_rows, Size n_columns, const double* first,
    const double* factors, double* mean, double* squares) {
    Size column = thread_number();
    if (column >= n_columns) return;
    Deviations total = {0, 0, 0};
    for (Size part = 0; part < n_parts; part++) {
        Deviations seen = parts[part * n_columns + column];
        total.sum += seen.sum;
        total.squares += seen.squares;
        total.count += seen.count;
    }
    double origin = first[column] * (factors ? factors[0] : 1);
    double zeros = n_rows - total.count;
    double sum = total.sum - zeros * origin;
    double square = total.squares + zeros * origin * origin - sum * sum / n_rows;
    mean[column] = origin + sum / n_rows;
    squares[column] = square < 0 ? 0 : square;  // NaN stays NaN
}

// ---- total += A @ B for a sparse A, which gives sums by group and sparse products with thin matrices.
// A's rows may differ widely in length, so each part takes `length` of A's values, wherever rows end. A part
// adds to `total` for the rows that begin after its start. Its first row may have begun in an earlier part,
// so that goes to the part's own row of `carried`, which `add_carried` then adds.

// The row that holds the stored value `at`.
__device__ inline Size row_of(const int* indptr, Size n_rows, Size at) {
    Size low = 0;
    Size high = n_rows;
    while (high - low > 1) {
        Size middle = (low + high) / 2;
        if (indptr[middle] <= at) low = middle;
        else high = middle;
    }
    return low;
}

// A thread takes one column of a dense B, for one part.
extern "C" __global__ void add_dense_product(
    const double* weights, const int* sources, const int* starts, Size n_targets, Size length,
    const void* block, Size item_size, Size row_stride, Size column_stride, Size n_columns,
    double* total, double* carried) {
    Size part = thread_number() / n_columns;
    Size column = thread_number() % n_columns;
    Size stop = smaller((part + 1) * length, starts[n_targets]);
    for (Size at = part * length; at < stop;) {
        Size target = row_of(starts, n_targets, at);
        double* sums = at == part * length ? carried + part * n_columns : total + target * n_columns;
        double sum = 0;
        for (Size end = smaller(starts[target + 1], stop); at < end; at++)
            sum += weights[at] * load(block, item_size, sources[at] * row_stride + column * column_stride);
        sums[column] += sum;
    }
}

// A thread block takes a part, one row of a sparse B at a time.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) add_sparse_product(
    const double* weights, const int* sources, const int* starts, Size n_targets, Size length,
    const void* data, Size item_size, const int* indices, const int* indptr, Size n_columns,
    double* total, double* carried) {
    Size part = blockIdx.x;
    Size stop = smaller((part + 1) * length, starts[n_targets]);
    for (Size at = part * length; at < stop;) {
        Size target = row_of(starts, n_targets, at);
        double* sums = at == part * length ? carried + part * n_columns : total + target * n_columns;
        for (Size end = smaller(starts[target + 1], stop); at < end; at++) {
            Size row = sources[at];
            for (Size value = indptr[row] + threadIdx.x; value < indptr[row + 1]; value += blockDim.x)
                sums[indices[value]] += weights[at] * load(data, item_size, value);
            __syncthreads();
        }
    }
}

// Of the parts that start in the same row of A, the first adds what all of them carried.
extern "C" __global__ void add_carried(
    const int* starts, Size n_targets, Size length, Size n_columns, double* total, const double* carried) {
    Size part = thread_number() / n_columns;
    Size column = thread_number() % n_columns;
    if (part * length >= starts[n_targets]) return;
    Size target = row_of(starts, n_targets, part * length);
    if ((part - 1) * length >= starts[target]) return;
    double sum = 0;
    for (Size end = (starts[target + 1] + length - 1) / length; part < end; part++)
        sum += carried[part * n_columns + column];
    total[target * n_columns + column] += sum;
}

// ---- Transposing sparse rows by a counting sort. A thread block takes a part, which is `length` rows.

extern "C" __global__ void count_columns(
    const int* indices, const int* indptr, Size n_rows, Size n_columns, Size length, int* counts) {
    Size part = blockIdx.x;
    Size stop = indptr[smaller((part + 1) * length, n_rows)];
    for (Size at = indptr[part * length] + threadIdx.x; at < stop; at += blockDim.x)
        atomicAdd(counts + part * n_columns + indices[at], 1);
}

// Replaces each part's count of a column by that of the parts before it, and gives each column's total.
extern "C" __global__ void accumulate_counts(int* counts, Size n_parts, Size n_columns, int* totals) {
    Size column = thread_number();
    if (column >= n_columns) return;
    int total = 0;
    for (Size at = column; at < n_parts * n_columns; at += n_columns) {
        int count = counts[at];
        counts[at] = total;
        total += count;
    }
    totals[column] = total;
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS) place_by_column(
    const void* data, Size item_size, const int* indices, const int* indptr, Size n_rows, Size n_columns,
    Size length, int* counts, const int* out_indptr, double* out_data, int* out_indices) {
    Size part = blockIdx.x;
    for (Size row = part * length; row < smaller((part + 1) * length, n_rows); row++) {
        for (Size at = indptr[row] + threadIdx.x; at < indptr[row + 1]; at += blockDim.x) {
            Size to = out_indptr[indices[at]] + counts[part * n_columns + indices[at]]++;
            out_data[to] = load(data, item_size, at);
            out_indices[to] = row;
        }
        __syncthreads();
    }
}

// ---- Checking indices.

// Sets faults[0] if an index is out of range, and faults[1] if the indices of a row neither rise nor fall.
extern "C" __global__ void check_indices(
    const int* indices, const int* indptr, Size n_rows, Size n_columns, int* faults) {
    Size row = thread_number() / WARP;
    if (row >= n_rows) return;
    Size first = indptr[row];
    for (Size at = first + thread_number() % WARP; at < indptr[row + 1]; at += WARP) {
        if (indices[at] < 0 || indices[at] >= n_columns) faults[0] = 1;
        if (at == first) continue;
        bool rising = indices[first + 1] > indices[first];
        if (rising ? indices[at] <= indices[at - 1] : indices[at] >= indices[at - 1]) faults[1] = 1;
    }
}

// Sets `fault` if a row names a column twice: only one of the two can leave its place in `seen`.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) find_repeats(
    const int* indices, const int* indptr, Size n_rows, Size n_columns, int* seen, int* fault) {
    seen += blockIdx.x * n_columns;
    for (Size row = blockIdx.x; row < n_rows; row += gridDim.x) {
        for (Size at = indptr[row] + threadIdx.x; at < indptr[row + 1]; at += blockDim.x)
            seen[indices[at]] = at;
        __syncthreads();
        for (Size at = indptr[row] + threadIdx.x; at < indptr[row + 1]; at += blockDim.x)
            if (seen[indices[at]] != at) *fault = 1;
        __syncthreads();
    }
}

// ---- These give each row to a warp.

// Of sparse rows, or of dense ones if `indptr` is null. Each thread leaves its own sum.
extern "C" __global__ void sum_rows(
    const void* values, Size item_size, Size row_stride, Size column_stride, Size n_rows, Size n_columns,
    const int* indptr, double* sums) {
    Size row = thread_number() / WARP;
    if (row >= n_rows) return;
    Size first = indptr ? indptr[row] : row * row_stride;
    Size length = indptr ? indptr[row + 1] - first : n_columns;
    double sum = 0;
    for (Size at = thread_number() % WARP; at < length; at += WARP)
        sum += load(values, item_size, first + at * column_stride);
    sums[thread_number()] = sum;
}

extern "C" __global__ void add_lanes(const double* lanes, Size n_rows, double* sums) {
    Size row = thread_number();
    if (row >= n_rows) return;
    double sum = 0;
    for (int lane = 0; lane < WARP; lane++) sum += lanes[row * WARP + lane];
    sums[row] = sum;
}

extern "C" __global__ void repeat_by_row(
    const void* per_row, Size item_size, const int* indptr, Size n_rows, void* out) {
    Size row = thread_number() / WARP;
    if (row >= n_rows) return;
    for (Size at = indptr[row] + thread_number() % WARP; at < indptr[row + 1]; at += WARP)
        store(out, item_size, at, load(per_row, item_size, row));
}

// Selecting keeps `rows`, and the columns whose `renumbering` is not negative. Null keeps all. Each thread
// takes a run of its row's values, so that they keep their order.
struct Run { Size start, stop; };

__device__ inline Run own_run(const int* indptr, const int* rows) {
    Size row = rows ? rows[thread_number() / WARP] : thread_number() / WARP;
    Size lane = thread_number() % WARP;
    Size length = indptr[row + 1] - indptr[row];
    return {indptr[row] + length * lane / WARP, indptr[row] + length * (lane + 1) / WARP};
}

extern "C" __global__ void count_selected(
    const int* indices, const int* indptr, const int* rows, Size n_rows, const int* renumbering, int* counts) {
    if (thread_number() >= n_rows * WARP) return;
    Run run = own_run(indptr, rows);
    int count = 0;
    for (Size at = run.start; at < run.stop; at++) count += !renumbering || renumbering[indices[at]] >= 0;
    counts[thread_number()] = count;
}

extern "C" __global__ void copy_selected(
    const void* data, Size item_size, const int* indices, const int* indptr, const int* rows, Size n_rows,
    const int* renumbering, const int* starts, void* out_data, int* out_indices, int* out_indptr) {
    if (thread_number() > n_rows * WARP) return;
    Size to = starts[thread_number()];
    if (thread_number() % WARP == 0) out_indptr[thread_number() / WARP] = to;
    if (thread_number() == n_rows * WARP) return;
    Run run = own_run(indptr, rows);
    for (Size at = run.start; at < run.stop; at++) {
        int column = renumbering ? renumbering[indices[at]] : indices[at];
        if (column < 0) continue;
        store(out_data, item_size, to, load(data, item_size, at));
        out_indices[to++] = column;
    }
}
