// A record is a header (its kind in the low 8 bits, its length above) and that many words.
struct Matrix {
    u32 *cells;  // null for a kind that nobody wants
    u64 width;
};

// Eight threads expand one record into its row. `skipped` counts the records whose kind has no matrix.
extern "C" __global__ void expand(const Matrix *table, const u32 *words, const uint2 *places, u32 n, u32 *skipped) {
    const u32 record = thread_index() / 8, lane = thread_index() % 8;
    if (record >= n) return;
    const u32 *start = words + places[record].x;
    const Matrix matrix = table[*start & 0xFF];
    if (!matrix.cells) {
        if (lane == 0) atomicAdd(skipped, 1);
        return;
    }
    u32 *row = matrix.cells + places[record].y * matrix.width;
    for (u32 column = lane; column < *start >> 8; column += 8) row[column] += start[1 + column] * (2 * column + 1);
}
