/* report.c: one function for each format of results. */
#include "cli/commands/bench/report.h"

#include <stdio.h>

#include "base/json.h"

struct bench_format {
    const char *name;
    void (*write_row)(strbuf *out, value row, const bench_report *report);
    const char *ending;
};

static double number(value row, const char *key) {
    double real = 0;
    value_to_double(value_get(row, key), &real);
    return real;
}

static void write_heading(strbuf *out, bool shows_types) {
    strbuf_printf(out, "| %-18s | %12s | %10s | %-12s | %7s | %5s |%s %16s | %20s |\n", "model",
                  "size", "params", "backend", "threads", "batch",
                  shows_types ? " type_k | type_v |" : "", "test", "t/s");
    strbuf_printf(out,
                  "| ------------------ | -----------: | ---------: | ------------ | ------: | "
                  "----: |%s ---------------: | -------------------: |\n",
                  shows_types ? " -----: | -----: |" : "");
}

static void write_drafter(strbuf *out, value row, const bench_report *report) {
    if (report->n_rows == 0) {
        strbuf_printf(out,
                      "| %-20s | prompts |  tokens | drafted | accepted |        t/s |   gain |\n",
                      "drafter");
        strbuf_add(out, STR("| -------------------- | ------: | ------: | ------: | -------: | "
                            "---------: | -----: |\n"));
    }
    strbuf_printf(out, "| %-20.*s | %7.0f | %7.0f | %7.0f | %8.0f | %10.2f | %5.2fx |\n",
                  STR_ARG(value_get(row, "drafter").string), number(row, "n_prompts"),
                  number(row, "n_gen"), number(row, "n_drafted"), number(row, "n_accepted"),
                  number(row, "avg_ts"), number(row, "gain"));
}

static void write_markdown(strbuf *out, value row, const bench_report *report) {
    if (value_is_set(value_get(row, "drafter"))) {
        write_drafter(out, row, report);
        return;
    }
    if (report->n_rows == 0) {
        write_heading(out, report->shows_types);
    }
    const double n_prompt = number(row, "n_prompt");
    const double n_depth = number(row, "n_depth");
    const double n_batch = number(row, "n_batch");
    const double n_ubatch = number(row, "n_ubatch");
    char test[64];
    const int length = snprintf(test, sizeof test, "%s%.0f", n_prompt > 0 ? "pp" : "tg",
                                n_prompt + number(row, "n_gen"));
    if (n_depth > 0) {
        snprintf(test + length, sizeof test - (size_t)length, " @ d%.0f", n_depth);
    }
    strbuf_printf(out, "| %-18.*s | %8.2f MiB | %8.2f M | %-12.*s | %7.0f | %5.0f |",
                  STR_ARG(value_get(row, "model_type").string), number(row, "model_size") / 0x1p20,
                  number(row, "model_n_params") / 1e6, STR_ARG(value_get(row, "backends").string),
                  number(row, "n_threads"), n_batch < n_ubatch ? n_batch : n_ubatch);
    if (report->shows_types) {
        strbuf_printf(out, " %6s | %6s |", value_get(row, "type_k").string.ptr,
                      value_get(row, "type_v").string.ptr);
    }
    strbuf_printf(out, " %16s | %10.2f ± %7.2f |\n", test, number(row, "avg_ts"),
                  number(row, "stddev_ts"));
}

static void write_json(strbuf *out, value row, const bench_report *report) {
    strbuf_add(out, report->n_rows == 0 ? STR("[\n  ") : STR(",\n  "));
    json_write(out, row);
}

static void write_json_line(strbuf *out, value row,
                            __attribute__((unused)) const bench_report *report) {
    json_write(out, row);
    strbuf_add_char(out, '\n');
}

static void write_csv_cell(strbuf *out, value cell) {
    if (cell.kind != VALUE_STRING) {
        json_write(out, cell);
        return;
    }
    strbuf_add_char(out, '"');
    for (size_t i = 0; i < cell.string.len; i++) {
        strbuf_add(out, cell.string.ptr[i] == '"' ? STR("\"\"") : str_slice(cell.string, i, i + 1));
    }
    strbuf_add_char(out, '"');
}

/* The lists of samples have no column. */
static void write_csv_line(strbuf *out, value row, value (*cell_at)(value, size_t)) {
    for (size_t i = 0; i < value_count(row); i++) {
        if (value_at(row, i).kind != VALUE_LIST) {
            strbuf_add(out, i > 0 ? STR(",") : STR(""));
            write_csv_cell(out, cell_at(row, i));
        }
    }
    strbuf_add_char(out, '\n');
}

static void write_csv(strbuf *out, value row, const bench_report *report) {
    if (report->n_rows == 0) {
        write_csv_line(out, row, value_key_at);
    }
    write_csv_line(out, row, value_at);
}

static const struct bench_format formats[] = {
    {"md", write_markdown, ""},
    {"json", write_json, "\n]\n"},
    {"jsonl", write_json_line, ""},
    {"csv", write_csv, ""},
};

bench_report bench_report_begin(const char *format) {
    bench_report report = {0};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        report.format = strcmp(formats[i].name, format) == 0 ? &formats[i] : report.format;
    }
    ASSERT(report.format != NULL);
    return report;
}

error_code bench_report_add(bench_report *report, value row, error_info *err) {
    strbuf text = {0};
    report->format->write_row(&text, row, report);
    const bool failed = text.failed;
    if (!failed) {
        fputs(strbuf_str(&text).ptr, stdout);
        fflush(stdout);
        report->n_rows++;
    }
    strbuf_free(&text);
    return failed ? error_memory(err) : ERROR_NONE;
}

void bench_report_end(const bench_report *report) {
    if (report->n_rows > 0) {
        fputs(report->format->ending, stdout);
    }
}
