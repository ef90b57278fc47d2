/* tokenizer_tool.c: runs the importer and the tokenizer for the Python tests.
 *
 *   tokenizer_tool import FOLDER N_VOCAB   prints the metadata as JSON
 *   tokenizer_tool encode METADATA TEXTS   prints {ids, framed, text} for each text, a line each
 *
 * METADATA is a GGUF or a JSON file, and TEXTS a JSON file.
 * `framed` has BOS and EOS, and `text` is `ids` decoded. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "format/hf/tokenizer.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

static void print_line(value v) {
    strbuf text = {0};
    json_write(&text, v);
    puts(strbuf_str(&text).ptr);
    strbuf_free(&text);
}

static error_code run_import(arena *mem, const char *folder, const char *n_vocab, error_info *err) {
    value config = {0};
    TRY(json_parse_file(mem, arena_printf(mem, "%s/config.json", folder), &config, err));
    const value metadata = value_dict_create(mem);
    TRY(hf_tokenizer_import(mem, folder, config, strtoul(n_vocab, NULL, 10), metadata, err));
    print_line(metadata);
    return ERROR_NONE;
}

static error_code encode_into(arena *mem, const tokenizer *tok, str text, bool add_special,
                              token_list *ids, value result, error_info *err) {
    const encode_options options = {.add_special = add_special, .parse_special = true};
    ids->n_ids = 0;
    TRY(tokenizer_encode(tok, text, &options, ids, err));
    const value list = value_list_create(mem);
    for (size_t i = 0; i < ids->n_ids; i++) {
        value_push(mem, list, value_int(ids->ids[i]));
    }
    value_set(mem, result, add_special ? "framed" : "ids", list);
    return ERROR_NONE;
}

static error_code encode_all(arena *mem, const tokenizer *tok, value texts, token_list *ids,
                             strbuf *decoded, error_info *err) {
    for (size_t i = 0; i < value_count(texts); i++) {
        const value result = value_dict_create(mem);
        TRY(encode_into(mem, tok, value_at(texts, i).string, true, ids, result, err));
        TRY(encode_into(mem, tok, value_at(texts, i).string, false, ids, result, err));
        strbuf_truncate(decoded, 0);
        TRY(tokenizer_decode(tok, ids->ids, ids->n_ids, true, decoded, err));
        value_set(mem, result, "text", value_str(strbuf_str(decoded)));
        print_line(result);
    }
    return ERROR_NONE;
}

static error_code open_tokenizer(arena *mem, const char *path, tokenizer **out, error_info *err) {
    if (!str_ends_with(str_from(path), STR(".gguf"))) {
        value metadata = {0};
        TRY(json_parse_file(mem, path, &metadata, err));
        return tokenizer_create(metadata, out, err);
    }
    model_file *file = NULL;
    TRY(model_open_file(path, NULL, &file, err));
    const error_code code = tokenizer_create(model_file_metadata(file), out, err);
    model_file_close(file);
    return code;
}

static error_code run_encode(arena *mem, const char *metadata_path, const char *texts_path,
                             error_info *err) {
    value texts = {0};
    tokenizer *tok = NULL;
    TRY(json_parse_file(mem, texts_path, &texts, err));
    TRY(open_tokenizer(mem, metadata_path, &tok, err));
    token_list ids = {0};
    strbuf decoded = {0};
    const error_code code = encode_all(mem, tok, texts, &ids, &decoded, err);
    strbuf_free(&decoded);
    token_list_free(&ids);
    tokenizer_destroy(tok);
    return code;
}

int main(int argc, char **argv) {
    ASSERT(argc == 4);
    arena *mem = arena_create();
    error_info err;
    const error_code code = strcmp(argv[1], "import") == 0
                                ? run_import(mem, argv[2], argv[3], &err)
                                : run_encode(mem, argv[2], argv[3], &err);
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", err.message);
    }
    arena_destroy(mem);
    return code != ERROR_NONE;
}
