/* url.c: HOST/owner/repo[/tree|blob|resolve|raw/REVISION[/PATH]][?QUERY][#FRAGMENT].
 * The host only has to be known: requests always go to the endpoint. */
#include "hub/url.h"

#include <curl/curl.h>
#include <strings.h>

#include "hub/http.h"
#include "hub/names.h"

static bool strip_any_case(str *text, str prefix) {
    if (text->len < prefix.len || strncasecmp(text->ptr, prefix.ptr, prefix.len) != 0) {
        return false;
    }
    *text = str_slice(*text, prefix.len, text->len);
    return true;
}

static bool strip_scheme(str *url) {
    return strip_any_case(url, STR("https://")) || strip_any_case(url, STR("http://"));
}

static bool strip_hub_host(str *url) {
    return strip_any_case(url, STR("huggingface.co/")) || strip_any_case(url, STR("hf.co/")) ||
           strip_any_case(url, STR("www.huggingface.co/"));
}

static bool strip_endpoint(str *url) {
    str endpoint = hub_http_endpoint();
    strip_scheme(&endpoint);
    return strip_any_case(url, endpoint) && str_strip_prefix(url, "/");
}

/* Cuts `*rest` at its first `separator`, and returns what came before. */
static str take_until(str *rest, const char *separator) {
    const size_t end = size_min(str_find(*rest, str_from(separator), 0), rest->len);
    const str part = str_slice(*rest, 0, end);
    *rest = str_slice(*rest, size_min(end + 1, rest->len), rest->len);
    return part;
}

static error_code decode(arena *mem, str *text, error_info *err) {
    int n_bytes = 0;
    char *plain =
        curl_easy_unescape(NULL, text->len > 0 ? text->ptr : "", (int)text->len, &n_bytes);
    const char *copy = plain != NULL ? arena_copy(mem, plain, (size_t)n_bytes) : NULL;
    curl_free(plain);
    if (copy == NULL) {
        return error_memory(err);
    }
    *text = str_from(copy);
    return text->len == (size_t)n_bytes ? ERROR_NONE
                                        : error_set(err, ERROR_INPUT, "no name has %%00 in it");
}

/* A repository's page has this in its query while it shows a file's details. */
static str shown_file(str query) {
    while (query.len > 0) {
        str field = take_until(&query, "&");
        if (str_strip_prefix(&field, "show_file_info=")) {
            return field;
        }
    }
    return STR("");
}

/* Takes what stands between the repository and the path off `*rest`. */
static error_code take_view(arena *mem, str *rest, bool *is_folder, error_info *err) {
    const str view = take_until(rest, "/");
    *is_folder = view.len == 0 || str_is(view, "tree");
    if (!*is_folder && !str_is(view, "blob") && !str_is(view, "resolve") && !str_is(view, "raw") &&
        !str_is(view, "commit")) {
        return error_set(err, ERROR_INPUT, "this is not the page of a model, or of its files");
    }
    str revision = take_until(rest, "/");
    TRY(decode(mem, &revision, err));
    if (revision.len > 0 && !str_is(revision, "main")) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "only the main branch can be downloaded, not the revision \"%.*s\"; "
                         "download that yourself, and give its path",
                         STR_ARG(revision));
    }
    return ERROR_NONE;
}

static error_code read_url(arena *mem, str url, const char **spec, error_info *err) {
    str query = take_until(&url, "#");
    str path = take_until(&query, "?");
    strip_scheme(&path);
    if (!strip_hub_host(&path) && !strip_endpoint(&path)) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "this is not an address on the Hugging Face hub; for a mirror set "
                         "HF_ENDPOINT, or else download the model and give its path");
    }
    while (str_strip_suffix(&path, "/")) {
    }
    str owner = take_until(&path, "/");
    str repo = take_until(&path, "/");
    if (repo.len == 0) {
        return error_set(err, ERROR_INPUT, "this is not the page of a model, or of its files");
    }
    str_strip_suffix(&repo, ".git");
    bool is_folder = false;
    TRY(take_view(mem, &path, &is_folder, err));
    if (is_folder && shown_file(query).len > 0) {
        path = shown_file(query);
        is_folder = false;
    }
    TRY(decode(mem, &owner, err));
    TRY(decode(mem, &repo, err));
    TRY(decode(mem, &path, err));
    const bool is_model = str_ends_with(path, STR(".gguf")) || hub_name_is_safetensors(path.ptr);
    if (!is_folder && !is_model) {
        return error_set(err, ERROR_INPUT,
                         "\"%s\" is not a GGUF file or a model's safetensors; give the address of "
                         "one, or of the repository",
                         path.ptr);
    }
    *spec = arena_printf(mem, "%s/%s%s%s%s", owner.ptr, repo.ptr, path.len > 0 ? ":" : "", path.ptr,
                         path.len > 0 && is_folder && !is_model ? "/" : "");
    return *spec != NULL ? ERROR_NONE : error_memory(err);
}

bool hub_is_url(const char *text) {
    str rest = str_from(text);
    return strip_scheme(&rest) || strip_hub_host(&rest);
}

error_code hub_spec_from_url(arena *mem, const char *url, const char **spec, error_info *err) {
    const error_code code = read_url(mem, str_from(url), spec, err);
    return code == ERROR_NONE ? code : error_wrap(err, code, "%.200s", url);
}
