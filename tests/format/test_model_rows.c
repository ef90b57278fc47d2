/* Reading rows: any range, from any thread, gives the rows of the tensor as GGUF orders them. */
#include "support/unit.h"

#include "base/arena.h"
#include "base/mem.h"
#include "base/pool.h"
#include "format/model_store.h"

/* More bytes than one run of a conversion takes. */
enum { WIDTH = 96, N_ROWS = 720, HEAD_ROWS = 24, TASK_ROWS = 7 };

typedef struct {
    model_file *file;
    float stored[N_ROWS * WIDTH];
    uint8_t rows[N_ROWS * WIDTH * sizeof(float)];
    error_code codes[N_ROWS / TASK_ROWS + 1];
    column_cache columns;
} fixture;

static float value_of(size_t row, size_t column) {
    return (float)(row * WIDTH + column) / 8;
}

static size_t stored_index(tensor_layout layout, size_t row, size_t column) {
    if (layout == LAYOUT_COLUMNS) {
        return column * N_ROWS + row;
    }
    if (layout == LAYOUT_SPLIT_HEADS) {
        const size_t pair = row % HEAD_ROWS / 2;
        row = row / HEAD_ROWS * HEAD_ROWS + (row % 2 == 0 ? pair : HEAD_ROWS / 2 + pair);
    }
    return row * WIDTH + column;
}

static fixture *fixture_create(tensor_layout layout, weight_type type) {
    fixture *f = mem_alloc(1, sizeof *f);
    model_file *file = mem_alloc(1, sizeof *file);
    ASSERT(f != NULL && file != NULL);
    f->file = file;
    file->mem = arena_create();
    file->monitor = os_monitor_create();
    file->tensor_index = value_dict_create(file->mem);
    for (size_t i = 0; i < N_ROWS * WIDTH; i++) {
        f->stored[stored_index(layout, i / WIDTH, i % WIDTH)] = value_of(i / WIDTH, i % WIDTH);
    }
    const stored_tensor tensor = {
        .info = {"t", type, 2, {WIDTH, N_ROWS, 1, 1}},
        .stored_type = WEIGHT_F32,
        .layout = layout,
        .head_rows = HEAD_ROWS,
        .columns = &f->columns,
        .computed = f->stored,
    };
    error_info err;
    assert_ok(model_store_add(file, &tensor, &err));
    return f;
}

static void read_task(void *context, size_t task, size_t thread) {
    (void)thread;
    fixture *f = context;
    const tensor_info *tensor = model_file_find(f->file, "t");
    const size_t begin = task * TASK_ROWS;
    uint8_t *out = f->rows + begin * weight_row_bytes(tensor->type, WIDTH);
    error_info err;
    f->codes[task] =
        model_file_read_rows(tensor, begin, size_min(begin + TASK_ROWS, N_ROWS), out, &err);
}

static void expect_rows(const fixture *f, weight_type type) {
    const size_t row_bytes = weight_row_bytes(type, WIDTH);
    for (size_t row = 0; row < N_ROWS; row++) {
        float values[WIDTH];
        uint8_t expected[sizeof values];
        for (size_t column = 0; column < WIDTH; column++) {
            values[column] = value_of(row, column);
        }
        weight_format_of(type)->encode(values, expected, WIDTH);
        assert_memory_equal(f->rows + row * row_bytes, expected, row_bytes);
    }
    assert_null(f->columns.bytes); /* a transposed copy goes once every row has been read */
}

static void check(tensor_layout layout, weight_type type, pool *workers) {
    fixture *f = fixture_create(layout, type);
    pool_run(workers, COUNT_OF(f->codes), read_task, f);
    for (size_t task = 0; task < COUNT_OF(f->codes); task++) {
        assert_int_equal(f->codes[task], ERROR_NONE);
    }
    expect_rows(f, type);

    memset(f->rows, 0, sizeof f->rows);
    error_info err;
    const tensor_info *tensor = model_file_find(f->file, "t");
    assert_ok(model_file_read_rows(tensor, 0, N_ROWS, f->rows, &err));
    expect_rows(f, type);
    model_file_close(f->file);
    mem_free(f);
}

TEST(test_rows_are_the_same_read_whole_or_in_pieces_by_threads) {
    error_info err;
    pool *workers = NULL;
    assert_ok(pool_create(3, &workers, &err));
    for (tensor_layout layout = LAYOUT_ROWS; layout <= LAYOUT_COLUMNS; layout++) {
        check(layout, WEIGHT_F32, workers);
        check(layout, WEIGHT_Q8_0, workers);
    }
    pool_destroy(workers);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rows_are_the_same_read_whole_or_in_pieces_by_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
