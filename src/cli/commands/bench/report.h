/* report.h: benchmark results in llama-bench's formats, printed as each test ends. */
#pragma once
#include "base/error.h"
#include "base/value.h"

typedef struct {
    const struct bench_format *format;
    size_t n_rows;
    bool shows_types; /* a table has columns for the cache types */
} bench_report;

/* `format` is md, json, jsonl or csv. */
bench_report bench_report_begin(const char *format);
/* `row` is a dict with llama-bench's field names, or is a drafter's. */
MUST_USE error_code bench_report_add(bench_report *report, value row, error_info *err);
void bench_report_end(const bench_report *report);
